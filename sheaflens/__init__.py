"""Ask whether a subspace, a direction or a circuit in a language model is real, and steer."""

import lazy_loader

import bridge  # noqa: F401  (before JAX starts, so that it leaves the GPU's memory to torch)

# nnsight gives every object a `save` method, which would hide a name that is not yet loaded.
from sheaflens.storage.items import save  # noqa: F401

# The names in __init__.pyi load on first use, so `sheaflens --help` imports neither torch nor JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
