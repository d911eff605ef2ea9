"""What happens to runs: every event for programs, and a few notices for a chat."""

import attrs

from atomic.values.records import milliseconds


@attrs.frozen(kw_only=True)
class Lifecycle:
    run_id: str
    name: str
    """The workflow's."""
    target: str
    """`run`, `heartbeat`, `warning`, or the kind of a step."""
    status: str
    at: float = milliseconds()
    action: str | None = None
    actor: str | None = None
    """Who caused this event."""
    origin: str | None = None
    """Who launched the run."""
    session: str | None = None
    node_id: str | None = None
    node_name: str | None = None
    node_index: int | None = None
    message: str | None = None


@attrs.frozen
class Notice:
    run_id: str
    name: str
    kind: str
    text: str
    detail: str
    """What the text tells beyond the run and the kind of change, without its words for the model."""
    wakes: bool
    """Whether the chat's model should get a turn for it."""
    for_model: bool
    """Whether it enters the model's context at all."""
