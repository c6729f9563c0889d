"""What the lens reads from a model: writes, gradients and weights."""
