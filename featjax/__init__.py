"""What shapes a network's representations: its data, its architecture or its learning rule?"""

import lazy_loader

from featjax.base import __version__ as __version__

# The names of `__init__.pyi` are imported on first use, so `featjax --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
