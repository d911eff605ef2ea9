"""Opens main sessions, which control workflows and have a mailbox, on a runtime of their own or on an open one."""

import contextlib
import functools
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import attrs

from atomic.actors.chat.queue import ChatQueue
from atomic.actors.stage_mail import incoming
from atomic.agent.protocol import AgentOptions, Incoming
from atomic.agent.toolbox import is_wanted, limit_of
from atomic.control.host import Host
from atomic.control.lifecycle import Notice
from atomic.control.opening import RuntimeOptions, open_runtime
from atomic.control.operations.lifecycle import session_notices
from atomic.control.operations.messaging import intercom_of
from atomic.control.runtime import Runtime
from atomic.control.tool import workflow_tool
from atomic.journal.events import Posted
from atomic.sessions.approval import Approvals, ApprovedWorkflows
from atomic.sessions.events import Listener, Subscribers, WorkflowNotice
from atomic.sessions.library import Library, Storage
from atomic.sessions.project import SessionProject
from atomic.sessions.questions import Questions
from atomic.sessions.running import run_chat
from atomic.sessions.session import Session as Session
from atomic.system.folders import chat_output_folder
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.spelling import did_you_mean
from atomic.values.tool_limits import NO_LIMIT

if TYPE_CHECKING:
    from atomic.agent.tools.protocol import Tool
    from atomic.models.protocol import Effort, Model


class ChatOptions(TypedDict, total=False):
    """The options of a session's agent. Each means what it does for a stage."""

    model: "str | Model | None"
    agent: str | None
    thinking: "Effort | None"
    fallback_models: Sequence[str]
    system: str | None
    system_prompt: str | None
    tools: Sequence[str] | None
    excluded_tools: Sequence[str]
    custom_tools: "Sequence[Callable[..., Any] | Tool]"
    mcp: Any
    sandbox: bool | Literal["required"] | None
    secrets: Sequence[str]
    max_turns: int | None


class SessionOptions(ChatOptions, RuntimeOptions, total=False):
    """The options of `open_session`: the agent's, and those of the session's own runtime."""


@contextlib.asynccontextmanager
async def open_session(
    runtime: Runtime | None = None,
    *,
    resume: str | None = None,
    latest: bool = False,
    storage: Storage = None,
    on_event: Listener | None = None,
    **options: Unpack[SessionOptions],
) -> AsyncIterator[Session[Runtime]]:
    """Open a conversation with the agent for the length of an `async with` block.

    Leaving the block, by cancellation too, stops the turn, background commands and subagents, and stores what is still
    queued. A new session in which nothing was said is not stored.

    Args:
        runtime: An open runtime to share. Without one, the session opens its own and closes it afterwards.
        resume: The id, start of an id or name of a session to continue. It keeps its model unless you name one.
        latest: Whether to continue the project's most recently used session, if it has one.
        storage: `"journal"`, `"memory"`, a folder, or another session's `library`. The default is the setting
            `sessions.storage`, or else the runtime's journal.
        on_event: A listener that also hears what happens while the session opens.
        **options: The agent's options, as for a stage, and `human_input`, which answers its questions. Without a
            `runtime`, the options of `open_runtime` too.

    Raises:
        SessionNotFound: `resume` means no session, or several.
        SessionInUse: The session is open elsewhere.
        InvalidInput: A tool or model does not exist, or both `resume` and `latest` were given.
        TypeError: There is no such option, or it is a runtime's and a `runtime` was given.
    """
    agent_options, runtime_options = _split_options(dict(options), shares_runtime=runtime is not None)
    if resume is not None and latest:
        raise InvalidInput("Name a session or ask for the latest, not both.")
    async with contextlib.AsyncExitStack() as stack:
        human_input = None
        if runtime is None:
            own_model = agent_options.get("model")
            if not isinstance(own_model, str | None):
                runtime_options["models"] = [own_model, *runtime_options.get("models", ())]
            runtime = await stack.enter_async_context(open_runtime(**runtime_options))
        else:
            human_input = runtime_options.get("human_input")
        host = runtime.host

        library = Library.of(host, storage)
        session_id = await _choose_session(library, resume, latest)
        log = await stack.enter_async_context(library.store.open(session_id))
        if agent_options.get("agent") == "atomic":
            del agent_options["agent"]
        model = agent_options.get("model") or log.info.model
        if isinstance(model, str) and not agent_options.get("agent"):  # An external agent has its own names for models.
            agent_options["model"] = model
            log.use_model(model)

        agent = AgentOptions(name="chat", cwd=host.cwd, tool_limit=runtime.caller.tool_limit, **agent_options)
        workflows = runtime.acting_as(runtime.caller.actor, session=session_id)
        workflows = workflows.limited_to(limit_of(agent, host.services))
        agent = attrs.evolve(agent, protects_workflows=workflows.caller.tool_limit != NO_LIMIT)
        if not library.store.journal.in_memory:  # Nothing could ever delete the files of a chat in memory.
            agent = attrs.evolve(agent, output_folder=chat_output_folder(session_id))

        equip = functools.partial(_equip, workflows, session_id)
        async with run_chat(host, log, agent, human_input=human_input, on_event=on_event, equip=equip) as chat:
            yield Session(workflows, library, chat, SessionProject(host, workflows.caller))


def _split_options(options: dict[str, Any], *, shares_runtime: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the agent's options and the runtime's. Raises `TypeError` for one that cannot be used."""
    agent_names = ChatOptions.__annotations__
    agent_options = {name: value for name, value in options.items() if name in agent_names}
    runtime_options = {name: value for name, value in options.items() if name not in agent_names}
    for name in runtime_options:
        if name not in RuntimeOptions.__annotations__:
            raise TypeError(f"open_session has no option {name!r}.{did_you_mean(name, agent_names)}")
        if shares_runtime and name != "human_input":
            raise TypeError(f"open_session has no option {name!r} beside a runtime.{did_you_mean(name, agent_names)}")
    return agent_options, runtime_options


async def _choose_session(library: Library, resume: str | None, latest: bool) -> str:
    """Return the id of the session to continue, or a new one."""
    if resume is not None:
        return await library.find(resume)
    if latest:
        infos = await library.list()
        if infos:
            return infos[0].id
    return str(uuid.uuid4())


@contextlib.asynccontextmanager
async def _equip(
    workflows: Runtime,
    session_id: str,
    options: AgentOptions,
    queue: ChatQueue,
    subscribers: Subscribers,
    questions: Questions,
) -> AsyncIterator[AgentOptions]:
    """Give a main chat the `workflow` and `intercom` tools, its runs' notices, and the extensions' status lines."""
    host = workflows.host
    approvals = Approvals(host, workflows.caller.tool_limit, questions.ask)
    workflow = ApprovedWorkflows(workflow_tool(workflows.acting_as("agent")), approvals)
    options = attrs.evolve(options, host_tools=[workflow])

    def hear(notice: Notice) -> None:
        subscribers.publish(WorkflowNotice(notice))
        if not notice.for_model:
            return
        message = Incoming(str(uuid.uuid4()), notice.text, sender="workflows")
        if not notice.wakes:
            queue.background.append(message)
            return
        try:
            queue.add(message)
        except AtomicError as error:
            host.services.diagnose(notice.run_id, f"The agent was not told of this run. {error}")

    async with contextlib.AsyncExitStack() as stack:
        if is_wanted("intercom", options, host.services):
            options = await stack.enter_async_context(_with_mailbox(host, session_id, options, queue, approvals))
        watchers = host.services.resources.watchers
        watchers.append(subscribers.publish)
        stack.callback(watchers.remove, subscribers.publish)
        stack.enter_context(session_notices(host, session_id, hear))
        yield options


@contextlib.asynccontextmanager
async def _with_mailbox(
    host: Host, session_id: str, options: AgentOptions, queue: ChatQueue, approvals: Approvals
) -> AsyncIterator[AgentOptions]:
    """Open the chat's mailbox, and give its options with the `intercom` tool added."""

    async def read(_cursor: int, message: Posted) -> None:
        await queue.add_when_room(incoming(message), mailbox.confirm)

    intercom = intercom_of(host)
    opening = intercom.open_session(session_id, "chat", read, confirms=True, approve=approvals.approve_message_to)
    async with opening as mailbox:
        yield attrs.evolve(options, host_tools=[*options.host_tools, mailbox.tool], child_mailbox=mailbox.child)
