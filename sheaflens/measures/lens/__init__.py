"""What the lens measures: six criteria, and whether a circuit stands out."""
