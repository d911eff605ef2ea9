"""Durable workflows of coding agents.

`__init__.pyi` lists the public names. Each is imported from there when it is first used.
"""

import functools
import gc
import importlib
import os


@functools.cache
def _modules() -> dict[str, str]:
    with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as stub:
        imports = [line.split() for line in stub if line.startswith("from ")]
    return {words[-1]: words[1] for words in imports}


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name not in _modules():
        raise AttributeError(f"module 'atomic' has no attribute {name!r}")
    module = _modules()[name]
    collecting = gc.isenabled()
    gc.disable()  # Importing makes many objects and no garbage.
    try:
        loaded = importlib.import_module(f"atomic.{name}" if module == "atomic" else module)
    finally:
        if collecting and not gc.get_freeze_count():
            gc.freeze()  # With the next line, this counts them as old, which saves scanning them at once.
            gc.unfreeze()
        if collecting:
            gc.enable()
    found = loaded if module == "atomic" else getattr(loaded, name)
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted(_modules())
