"""Ollama, which cuts a prompt down to its own context length and answers as if it had read all of it."""

import re

from atomic.models.formats.base import ErrorPatterns, Reader
from atomic.models.protocol import ModelFailed, Request
from atomic.values.messages import AssistantMessage

ERRORS = ErrorPatterns(lasting=r"requires more system memory|missing data required for image input")

_FINGERPRINT = "fp_ollama"


def require_whole_prompt(request: Request, reader: Reader, name: str, context_window: int) -> None:
    """Raise `ModelFailed` if an answer is Ollama's, and counts fewer tokens than the prompt must have.

    A word is at least one token under any tokenizer, so a prompt that was read whole is never taken for a cut one.
    """
    if reader.fingerprint != _FINGERPRINT or reader.usage is None:
        return
    texts = [request.system, *(tool.description for tool in request.tools)]
    for message in request.messages:
        texts.append(message.text)
        if isinstance(message, AssistantMessage):
            texts += [call.arguments.replace("\\", "") for call in message.tool_calls]
    words = sum(len(re.findall(r"[^\W_]+", text)) for text in texts)
    read = reader.usage.input + reader.usage.cache_read
    if 0 < read < words:
        raise ModelFailed(
            f"{name} read only {read:,} tokens of a prompt that has over {words:,}, because Ollama cuts a prompt to "
            f"its context length. Start Ollama with OLLAMA_CONTEXT_LENGTH={context_window}, or set the model's "
            "contextWindow in models.json to the length that `ollama ps` shows."
        )
