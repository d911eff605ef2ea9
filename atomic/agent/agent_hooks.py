"""Calls the extensions' hooks and commands on behalf of one open agent."""

import uuid

import attrs
import msgspec

from atomic.agent.conversation import Conversation
from atomic.agent.resources import Resources, hooks
from atomic.agent.resources.documents import split_command
from atomic.agent.resources.extensions import Hook


class AgentHooks(msgspec.Struct, frozen=True):
    """Gives each hook a context whose dialogs and messages reach this agent, under keys that survive a resume."""

    _resources: Resources
    _conversation: Conversation
    _context: hooks.HookContext

    def on(self, event_name: str) -> list[Hook]:
        """Return the hooks for an event. They are looked up each time, because extensions can be reloaded."""
        return self._resources.extensions.hooks_on(event_name)

    def context(self, occasion: str) -> hooks.HookContext:
        """Return a new context. A resume that names the same occasion neither asks nor sends twice."""
        return attrs.evolve(self._context, key=occasion)

    async def call(self, hook: Hook, event: object, context: hooks.HookContext) -> object:
        """Call one hook, and return its result. Raises `ExtensionFailed` if it fails."""
        return await self._resources.call_hook(hook, event, context)

    async def notify(self, event_name: str, event: object) -> None:
        """Call the hooks that watch a session event. One that fails is reported, and stops nothing."""
        if self._resources.extensions.hooks:
            occasion = f"{event_name}:{self._conversation.branch.reply_id}"
            await self._resources.notify(event_name, event, self.context(occasion))

    async def run_command(self, text: str) -> str | None:
        """Run an extension's `/command`, and return the prompt that it asks for, if any. Other text is returned."""
        commands = self._resources.extensions.commands
        if not text.startswith("/"):
            return text
        name, arguments = split_command(text)
        if name not in commands:
            return text
        result = await self._resources.call_hook(commands[name], arguments, self.context(f"{name}:{uuid.uuid4()}"))
        return result if isinstance(result, str) else None
