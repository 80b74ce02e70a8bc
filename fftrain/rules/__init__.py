"""The learning rules. Importing a rule's module registers it."""

from pkgutil import iter_modules
from importlib import import_module

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
