"""What the parts of one open agent share."""

import contextlib
from collections.abc import Iterator

import attrs

from atomic.agent.branch import ConversationBranch
from atomic.agent.conversation import Conversation
from atomic.agent.entries import Entry
from atomic.agent.events import StatusLine
from atomic.agent.inbox import Inbox
from atomic.agent.protocol import AgentOptions, Host
from atomic.agent.resources import hooks
from atomic.agent.services import Services


@attrs.frozen
class Desk:
    options: AgentOptions
    host: Host
    services: Services
    conversation: Conversation
    inbox: Inbox = attrs.field(
        init=False, default=attrs.Factory(lambda self: Inbox(self.conversation, self.host), takes_self=True)
    )

    @property
    def branch(self) -> ConversationBranch:
        return self.conversation.branch

    async def record(self, entry: Entry) -> None:
        await self.conversation.record(self.host, entry)

    def call_key(self, call_id: str) -> str:
        """Names a call of the latest reply. Some servers use the same ids in every turn."""
        return f"{self.branch.reply_id}:{call_id}"

    @contextlib.contextmanager
    def starting(self, phase: str) -> Iterator[None]:
        """Shows, as the status line `startup`, what holds up the agent's first request."""
        self.host.show(StatusLine("startup", phase))
        try:
            yield
        finally:
            self.host.show(StatusLine("startup", None))

    def hook_context(self, key: str) -> hooks.HookContext:
        host = self.host
        return hooks.HookContext(self.options.name, self.options.cwd, host.show, host.ask, self.inbox.deliver, key)

    async def notify(self, name: str, event: object) -> None:
        """Calls the hooks that watch a session event."""
        if self.services.resources.extensions.hooks:
            key = f"{name}:{self.branch.reply_id}"
            await hooks.notify(self.services, name, event, self.hook_context(key))
