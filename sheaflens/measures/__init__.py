"""One question a file. A measure takes inputs and returns a frozen record."""
