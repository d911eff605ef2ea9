"""Who asks for an operation."""

import msgspec

from atomic.values.tool_limits import NO_LIMIT, ToolLimit


class Caller(msgspec.Struct, frozen=True):
    """The person, agent or program on whose behalf an operation is carried out."""

    actor: str = "program"
    """`user`, `agent` or `program`, and after a colon, which one. The journal records it."""
    session: str | None = None
    """The chat that asks. For it, `all` means the runs that it launched or resumed."""
    forwarded: bool = False
    """Whether another process sent the request here, because it found this one in the run's lease."""
    whole_project: bool = False
    """Whether `all` means the project's runs, as on the command line, and not only those of this process."""
    tool_limit: ToolLimit = NO_LIMIT
    """The most tools that the stages of the runs which it launches get."""
    may_see_secrets: bool = True
    """Whether it may ask for a run's files exactly, with any secret that they hold."""

    @property
    def origin(self) -> str:
        """The kind of actor: `user`, `agent` or `program`."""
        return self.actor.partition(":")[0]

    def limited_to(self, limit: ToolLimit) -> "Caller":
        """Return the same caller, with only those of its tools that `limit` also allows."""
        return msgspec.structs.replace(self, tool_limit=self.tool_limit.narrowed_by(limit))
