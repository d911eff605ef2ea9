"""Opens sessions, on a runtime of their own or on one that is already open."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import attrs
import trio

from atomic.actors.chat.actor import Chat, Close
from atomic.actors.chat.journal import JournalChats
from atomic.actors.chat.log import ChatLog
from atomic.actors.chat.store import MemoryChats
from atomic.actors.journal_writer import in_thread
from atomic.actors.mailbox import incoming
from atomic.agent.events import ToolStart
from atomic.agent.protocol import AgentOptions, Incoming
from atomic.agent.toolbox import is_wanted, limit_of
from atomic.control.host import Host
from atomic.control.lifecycle import Notice
from atomic.control.opening import RuntimeOptions, open_runtime
from atomic.control.operations.lifecycle import session_notices
from atomic.control.presenter import HumanInput, Presenter
from atomic.control.runtime import Runtime
from atomic.control.tool import workflow_tool
from atomic.journal.events import Posted
from atomic.sandbox.confinement import Sandbox
from atomic.sessions.approval import ApprovedWorkflows
from atomic.sessions.events import Audience, Listener, SessionEvent, WorkflowNotice
from atomic.sessions.library import Library, Storage
from atomic.sessions.questions import Questions
from atomic.sessions.session import Session as Session
from atomic.system.folders import chat_output_folder
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.agent.tools.protocol import Tool
    from atomic.models.protocol import Effort, Model


class ChatOptions(TypedDict, total=False):
    """They mean what a stage's options do."""

    model: "str | Model | None"
    thinking: "Effort | None"
    fallback_models: Sequence[str]
    system: str | None
    tools: Sequence[str] | None
    excluded_tools: Sequence[str]
    custom_tools: "Sequence[Callable[..., Any] | Tool]"
    mcp: Any
    sandbox: bool | Literal["required"] | None
    secrets: Sequence[str]
    max_turns: int | None


class SessionOptions(ChatOptions, RuntimeOptions, total=False):
    pass


@contextlib.asynccontextmanager
async def open_session(
    runtime: Runtime | None = None,
    *,
    resume: str | None = None,
    latest: bool = False,
    storage: Storage = None,
    on_event: Listener | None = None,
    **options: Unpack[SessionOptions],
) -> AsyncIterator[Session]:
    """A new session, the one whose id or name is `resume`, or with `latest` the project's last, if it has one.

    Without a `runtime` it opens one, with the runtime's options. Leaving the block stops all that it started.
    """
    given: dict[str, Any] = dict(options)
    chat = {name: given.pop(name) for name in ChatOptions.__annotations__ if name in given}
    for name in given.keys() - ({"human_input"} if runtime else RuntimeOptions.__annotations__.keys()):
        where = " beside a runtime" if name in RuntimeOptions.__annotations__ else ""
        raise TypeError(f"open_session has no option {name!r}{where}.{did_you_mean(name, ChatOptions.__annotations__)}")
    if resume is not None and latest:
        raise InvalidInput("Name a session or ask for the latest, not both.")
    async with contextlib.AsyncExitStack() as stack:
        human_input = given.get("human_input") if runtime else None
        if runtime is None:
            if not isinstance(model := chat.get("model"), str | None):
                given["models"] = [model, *given.get("models", ())]
            runtime = await stack.enter_async_context(open_runtime(**given))
        library = Library.of(runtime.host, storage)
        if resume is not None:
            resume = await library.find(resume)
        elif latest:
            resume = next((info.id for info in await library.list()), None)
        log = await stack.enter_async_context(library.open(resume or str(uuid.uuid4())))
        if isinstance(model := chat.get("model") or log.info.model, str):
            chat["model"], log.info = model, attrs.evolve(log.info, model=model)
        agent = AgentOptions(name="chat", cwd=runtime.host.cwd, **chat)
        yield await stack.enter_async_context(converse(runtime, library, log, agent, human_input, on_event, main=True))


@contextlib.asynccontextmanager
async def converse(
    runtime: Runtime,
    library: Library,
    log: ChatLog,
    options: AgentOptions,
    human_input: HumanInput | None,
    on_event: Listener | None,
    *,
    main: bool,
) -> AsyncIterator[Session]:
    """Runs a chat in the runtime's tree. Only a `main` chat controls workflows and has a mailbox."""
    host, session_id = runtime.host, log.info.id
    host.check_open()
    services, audience = host.services, Audience(host.services.diagnose)
    questions = Questions(session_id, audience, lambda: human_input or host.feature(Presenter).human)
    workflows = runtime.acting_as(runtime.caller.actor, session=session_id)
    if main:
        options = attrs.evolve(options, tool_limit=runtime.caller.tool_limit)
        workflows = workflows.limited_to(limit_of(options, services))

    def hear(notice: Notice) -> None:
        audience.publish(WorkflowNotice(notice))
        try:
            if notice.for_model:
                chat.deliver(Incoming(str(uuid.uuid4()), notice.text, sender="workflows"), wakes=notice.wakes)
        except AtomicError as error:
            services.diagnose(notice.run_id, f"The agent was not told of this run. {error}")

    if on_event:
        audience.subscribe(on_event)
    if not options.agent:
        _warn_if_unconfined(host, options, audience)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(audience.feed.close)
        stack.callback(questions.close)
        options = attrs.evolve(options, readiness_gate=False, wait_for_subagents=False, answer_is_result=False)
        if main and not _is_in_memory(library, host):  # Nothing could ever delete the files of such a chat.
            options = attrs.evolve(options, output_folder=chat_output_folder(session_id))
        chat = Chat(log, options, services, audience.publish, questions.ask)
        if main:
            chat.options = await stack.enter_async_context(_equipped(workflows, chat, questions))
            services.resources.watchers.append(audience.publish)
            stack.callback(services.resources.watchers.remove, audience.publish)
        ref = host.supervisor.spawn(chat)
        try:
            with session_notices(host, session_id, hear) if main else contextlib.nullcontext():
                await chat.opened()
                yield Session(workflows, library, chat, ref, audience, questions)
        finally:
            ref.tell(Close())
            with trio.CancelScope(shield=True):
                await ref.ended()
        if chat.failure:
            raise chat.failure


def _is_in_memory(library: Library, host: Host) -> bool:
    if isinstance(library.store, JournalChats):
        return host.store.location == ":memory:"
    return isinstance(library.store, MemoryChats)


def _warn_if_unconfined(host: Host, options: AgentOptions, audience: Audience) -> None:
    """Once, when the agent first uses its shell."""

    async def check() -> None:
        if gap := await in_thread(lambda: Sandbox(host.settings, options.cwd, (), options.sandbox).shortfall):
            host.services.diagnose("sandbox", gap)

    def follow(event: SessionEvent) -> None:
        if isinstance(event, ToolStart) and event.tool_name == "bash":
            unsubscribe()
            host.supervisor.start(check)

    unsubscribe = audience.subscribe(follow)


@contextlib.asynccontextmanager
async def _equipped(runtime: Runtime, chat: Chat, questions: Questions) -> AsyncIterator[AgentOptions]:
    """The chat's options, with the `workflow` and `intercom` tools."""
    as_agent = runtime.acting_as("agent", session=chat.log.info.id)
    workflow = ApprovedWorkflows(workflow_tool(as_agent), as_agent, questions.ask)
    if not is_wanted("intercom", chat.options, runtime.host.services):
        yield attrs.evolve(chat.options, host_tools=[workflow])
        return

    from atomic.intercom.exchange import Exchange

    async def read(_cursor: int, letter: Posted) -> None:
        await chat.deliver_when_room(incoming(letter), mailbox.confirm)

    async with runtime.host.feature(Exchange).session(chat.log.info.id, "chat", read, confirms=True) as mailbox:
        yield attrs.evolve(chat.options, host_tools=[workflow, mailbox.tool], child_mailbox=mailbox.child)
