"""One module a regulariser. Each is found here unasked, and imports torch only in its methods."""

from importlib import import_module
from pkgutil import iter_modules

from tsallis_attention.study.train.regulariser import Regulariser

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")

REGULARISERS = Regulariser.__subclasses__()
