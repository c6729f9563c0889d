"""DLPack between torch and JAX, and the two sharing one GPU.

Importing this package loads neither framework.
"""

import os

from bridge.dlpack import to_jax, to_torch

# When its backend starts, JAX reserves 75% of the GPU, which the model needs. A choice that the
# user has already made stands.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

__all__ = ["to_jax", "to_torch"]
