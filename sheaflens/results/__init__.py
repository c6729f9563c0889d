"""What a study returns. Data only."""
