"""A scripted model, in process and over HTTP, for tests and dry runs."""

from atomic.testing.model import Failure, Reply, ScriptedModel, ScriptExhausted, call, structured
from atomic.testing.server import ModelServer, serve_model

__all__ = ["Failure", "ModelServer", "Reply", "ScriptExhausted", "ScriptedModel", "call", "serve_model", "structured"]
