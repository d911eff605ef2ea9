"""For tests of workflows: a harness, and a scripted model that works in process and over HTTP.

Each name loads when it is first used, because pytest imports this package for its plugin.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Failure",
    "Harness",
    "ModelServer",
    "Reply",
    "ScriptExhausted",
    "ScriptedModel",
    "call",
    "serve_model",
    "structured",
]

if TYPE_CHECKING:
    from atomic.testing.harness import Harness
    from atomic.testing.model import Failure, Reply, ScriptedModel, ScriptExhausted, call, structured
    from atomic.testing.server import ModelServer, serve_model
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'atomic.testing' has no attribute {name!r}")
        module = {"Harness": "harness", "ModelServer": "server", "serve_model": "server"}.get(name, "model")
        return getattr(importlib.import_module(f"atomic.testing.{module}"), name)
