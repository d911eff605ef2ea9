"""What DeepSeek's Chat Completions API refuses of a model that thinks."""

from collections.abc import Iterator

from atomic.testing.strict.common import SentRequest, conversation_problems, images_in, tool_name_problems


def problems(sent: SentRequest) -> Iterator[str]:
    """Say what DeepSeek would find wrong with a request."""
    yield from conversation_problems(sent)
    yield from tool_name_problems(sent, r"[a-zA-Z0-9_-]{1,64}")
    answers = [message for message in sent.body["messages"] if message["role"] == "assistant"]
    if sent.request.tools and not all(answer.get("reasoning_content") for answer in answers):
        yield "The `reasoning_content` in the thinking mode must be passed back to the API."
    if sent.request.tool_choice not in ("auto", "none"):
        yield "Thinking mode does not support this tool_choice"
    if images_in(sent):
        yield "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`"
