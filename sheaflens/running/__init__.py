"""Send texts through a model: activations, their cache, fits and generation."""
