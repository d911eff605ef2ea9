"""Durable workflows of coding agents.

`__init__.pyi` lists the public names, and the module that defines each. A name is imported when it is first used, so
that `import atomic` stays quick.
"""

import functools
import gc
import importlib
import os
from types import ModuleType


@functools.cache
def _modules() -> dict[str, str]:
    """Return the module that the stub file imports each public name from."""
    with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as stub:
        imports = [line.split() for line in stub if line.startswith("from ")]
    return {words[-1]: words[1] for words in imports}


def _import_without_collecting(name: str) -> ModuleType:
    """Import a module with the garbage collector off, because importing makes many objects and no garbage."""
    if not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if not gc.get_freeze_count():
            # Together, these move the new objects to the oldest generation, so that they are not scanned at once.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name not in _modules():
        raise AttributeError(f"module 'atomic' has no attribute {name!r}")
    module = _modules()[name]
    if module == "atomic":
        found: object = _import_without_collecting(f"atomic.{name}")
    else:
        found = getattr(_import_without_collecting(module), name)
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted(_modules())
