"""Going: import from `core_jax.lens.wasserstein`."""

from core_jax.lens.wasserstein import wasserstein

__all__ = ["wasserstein"]
