"""What Mistral's Chat Completions API refuses."""

import itertools
import re
from collections.abc import Iterator

from atomic.testing.strict.common import SentRequest, conversation_problems, tool_name_problems


def problems(sent: SentRequest) -> Iterator[str]:
    """Say what Mistral would find wrong with a request."""
    yield from conversation_problems(sent)
    yield from tool_name_problems(sent, r"[a-zA-Z0-9_-]{1,64}")
    messages = sent.body["messages"]
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        if not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
            yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
    roles = [message["role"] for message in messages]
    if ("tool", "user") in itertools.pairwise(roles):
        yield "Unexpected role 'user' after role 'tool'"
    if roles[-1:] == ["assistant"]:
        yield "Expected last role User or Tool for serving but got assistant"
