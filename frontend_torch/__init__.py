"""All that touches a model: load, read, edit and generate."""

import lazy_loader

# The names in __init__.pyi load on first use, so that a `Site` can be named without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
