"""Runs a conversation in a runtime's tree of actors. What a main chat has besides is in `opening`."""

import contextlib
from collections.abc import AsyncIterator, Callable

import attrs
import trio

from atomic.actors.chat.actor import ChatActor
from atomic.actors.chat.log import ChatLog
from atomic.actors.chat.messages import ChatMessage, CloseChat
from atomic.actors.chat.queue import ChatQueue
from atomic.actors.chat.state import ChatState
from atomic.actors.chat.view import ChatView
from atomic.actors.core import Ref
from atomic.actors.journal_writer import in_thread
from atomic.agent.events import ToolStart
from atomic.agent.protocol import AgentOptions
from atomic.control.host import Host
from atomic.control.presenter import HumanInput, Presenter
from atomic.sandbox.confinement import Sandbox
from atomic.sessions.events import Listener, SessionEvent, Subscribers
from atomic.sessions.questions import Questions


@attrs.frozen
class RunningChat:
    """The ways to reach a chat: its address, its queue, and what it shows."""

    ref: Ref[ChatMessage]
    queue: ChatQueue
    view: ChatView
    subscribers: Subscribers
    questions: Questions


Equip = Callable[
    [AgentOptions, ChatQueue, Subscribers, Questions], contextlib.AbstractAsyncContextManager[AgentOptions]
]
"""Connects a chat to the rest of the runtime for the length of a block, and gives the options to open it with."""


@contextlib.asynccontextmanager
async def run_chat(
    host: Host,
    log: ChatLog,
    options: AgentOptions,
    *,
    human_input: HumanInput | None = None,
    on_event: Listener | None = None,
    equip: Equip | None = None,
) -> AsyncIterator[RunningChat]:
    """Run a chat's actor under the runtime's supervisor until the block ends.

    Raises what kept the agent from opening or from closing. Without `human_input`, questions go to the runtime's.
    """
    host.check_open()
    subscribers = Subscribers(host.services.diagnose)
    questions = Questions(log.info.id, subscribers, lambda: human_input or host.feature(Presenter).human)
    if on_event:
        subscribers.subscribe(on_event)
    if not options.agent:
        _warn_if_unconfined(host, options, subscribers)
    options = attrs.evolve(options, readiness_gate=False, wait_for_subagents=False, answer_is_result=False)
    state = ChatState(log, options)
    queue = ChatQueue(state, subscribers.publish)
    view = ChatView(state, queue)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(subscribers.feed.close)
        stack.callback(questions.close)
        if equip:
            state.options = await stack.enter_async_context(equip(options, queue, subscribers, questions))
        ref = host.supervisor.spawn(ChatActor(state, queue, host.services, subscribers.publish, questions.ask))
        try:
            await view.wait_until_open()
            yield RunningChat(ref, queue, view, subscribers, questions)
        finally:
            ref.tell(CloseChat())
            with trio.CancelScope(shield=True):
                await ref.ended()
        if view.failure:
            raise view.failure


def _warn_if_unconfined(host: Host, options: AgentOptions, subscribers: Subscribers) -> None:
    """Report, when the agent first uses its shell, what this machine's sandbox cannot guarantee."""

    def find_shortfall() -> str | None:
        sandbox = Sandbox(host.settings, options.cwd, (), options.sandbox)
        return sandbox.shortfall if sandbox.mechanism else None  # With no sandbox at all, the shell asks.

    async def check_sandbox() -> None:
        if shortfall := await in_thread(find_shortfall):
            host.services.diagnose("sandbox", shortfall)

    def watch_for_shell(event: SessionEvent) -> None:
        if isinstance(event, ToolStart) and event.tool_name == "bash":
            unsubscribe()
            host.supervisor.start(check_sandbox)

    unsubscribe = subscribers.subscribe(watch_for_shell)
