"""For tests of workflows: a harness, and a scripted model that works in process and over HTTP.

Each name loads when it is first used, because pytest imports this package for its plugin.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Failure",
    "Harness",
    "ModelServer",
    "Recording",
    "Reply",
    "ScriptExhausted",
    "ScriptedModel",
    "call",
    "recording",
    "serve_model",
    "structured",
]

_MODULES = {
    "Harness": "harness",
    "ModelServer": "server",
    "Recording": "recordings",
    "recording": "recordings",
    "serve_model": "server",
}

if TYPE_CHECKING:
    from atomic.testing.harness import Harness
    from atomic.testing.model import Failure, Reply, ScriptedModel, ScriptExhausted, call, structured
    from atomic.testing.recordings import Recording, recording
    from atomic.testing.server import ModelServer, serve_model
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'atomic.testing' has no attribute {name!r}")
        module = _MODULES.get(name, "model")
        return getattr(importlib.import_module(f"atomic.testing.{module}"), name)
