"""A scripted model, in process and over HTTP, for tests and dry runs."""

from atomic.testing.model import Failure, Reply, ScriptedModel, ScriptExhausted, call, structured

__all__ = ["Failure", "Reply", "ScriptExhausted", "ScriptedModel", "call", "structured"]
