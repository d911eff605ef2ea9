"""Opens a runtime: this is the one place where its parts are put together."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import msgspec
import trio

from atomic.actors.core import lone
from atomic.actors.journal_writer import in_thread
from atomic.agent import backends
from atomic.agent.services import AgentFactory, Services, real_time
from atomic.authoring.definition import Workflow
from atomic.control import operations
from atomic.control.blocks import is_in_outage, wait_while_blocked
from atomic.control.caller import Caller
from atomic.control.host import Host, Hosted
from atomic.control.presenter import HumanInput
from atomic.control.reporting import Reporting
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.journal.events import Event
from atomic.journal.opening import choose_journal, open_store
from atomic.journal.state import RunState
from atomic.journal.store import Store
from atomic.system.garbage import fewer_collections
from atomic.system.sockets import socket_folder
from atomic.values.budget import Budget, SharedCap
from atomic.values.errors import InvalidDefinition
from atomic.values.records import Json
from atomic.values.settings import Settings

if TYPE_CHECKING:
    from atomic.agent.resources.extensions import Extension
    from atomic.authoring.discovery.registry import Registry
    from atomic.forge.stand_in import ForgeStandIn
    from atomic.models.protocol import Model
    from atomic.system.admission import Admission


class Dependencies(msgspec.Struct, frozen=True):
    """The parts of a runtime that the test harness and batches replace. `Services` describes each."""

    clock: Callable[[], float] = real_time
    open_agent: AgentFactory = backends.open_agent
    shared_cap: SharedCap | None = None
    forge_stand_in: "ForgeStandIn | None" = None
    notifies: bool = True
    """Whether the setting `notify` counts. Nobody is told of the runs of a test or a measurement."""


class RuntimeOptions(TypedDict, total=False):
    """The options of `open_runtime`, `run`, `run_sync` and `run_batch`."""

    journal: "str | os.PathLike[str] | Store | None"
    """A path, a `postgresql://` URL, `:memory:`, or a store, which stays the caller's to close."""
    cwd: "str | os.PathLike[str] | None"
    """The folder that runs work in, and from which the project is found. The default is the current one."""
    workflows: Sequence[Workflow[Any]]
    """The program's own, to run by name and to resume."""
    packages: Sequence[str]
    """Workflow packages to use beside those that are installed."""
    human_input: HumanInput | None
    """Is asked the runs' open questions."""
    deps: object
    """What workflows get as `ctx.deps`."""
    models: "Sequence[Model]"
    """The program's own, such as a scripted one. The first is the default."""
    api_keys: Mapping[str, str]
    """Keys, by the name of their provider."""
    settings: Mapping[str, Json] | None
    """Settings that win over those in the project's and the user's files."""
    builtins: Mapping[str, bool]
    """Turns built-in features, such as `web` or `mcp`, on or off."""
    extensions: "Sequence[Callable[[Extension], object]]"
    """The program's own extensions, each a `setup` function."""
    admission: "Admission | None"
    """Limits how many agents and processes run at once."""
    on_diagnostic: Callable[[str, str], None]
    """Is given the source and the text of a problem that does not stop the work."""
    dependencies: Dependencies
    """For Atomic's own use."""


def _log_diagnostic(source: str, message: str) -> None:
    import logging

    logging.getLogger("atomic").warning("%s: %s", source, message)


def _assemble(store: Store, cwd: Path, settings: Settings, nursery: trio.Nursery, options: RuntimeOptions) -> Runtime:
    """Make the services and the host. Lower layers reach higher ones only through the functions given here."""

    def registry() -> "Registry":
        from atomic.authoring.discovery.registry import Registry

        return Registry(settings, extra=options.get("workflows", ()), packages=options.get("packages", ()))

    async def serve_connection(stream: trio.SocketStream) -> None:
        from atomic.control import local

        await local.serve_connection(functools.partial(Runtime, host), stream)

    async def serve_inbox_request(body: bytes) -> bytes:
        from atomic.control import local

        return await local.serve_inbox_request(functools.partial(Runtime, host), body)

    def resume_if_blocked(hosted: Hosted) -> None:
        from atomic.control.launching import resume_when_block_ends

        resume_when_block_ends(host, hosted)

    def report_undelivered(state: RunState, events: list[Event]) -> None:
        if state.posts:
            operations.messaging.intercom_of(host).report_undelivered(state, events)

    dependencies = options.get("dependencies") or Dependencies()
    services = Services(
        settings,
        nursery,
        hidden=[*store.files, socket_folder()],
        clock=dependencies.clock,
        models=options.get("models", ()),
        api_keys=options.get("api_keys", {}),
        packages=lambda: host.registry().package_folders(),
        diagnose=options.get("on_diagnostic", _log_diagnostic),
        admission=options.get("admission"),
        builtins=options.get("builtins", {}),
        extensions=options.get("extensions", ()),
        open_agent=dependencies.open_agent,
        stage_mailbox=lambda share, options: operations.messaging.intercom_of(host).open_stage(share, options),
        shared_cap=dependencies.shared_cap,
        forge_stand_in=dependencies.forge_stand_in,
    )
    host: Host = Host(
        store,
        cwd,
        services,
        registry=registry,
        deps=options.get("deps"),
        serve_connection=serve_connection,
        serve_inbox_request=serve_inbox_request,
        on_commit=[report_undelivered, lambda state, events: reporting.committed(state, events)],
        on_released=[resume_if_blocked, lambda hosted: reporting.released(hosted)],
    )
    reporting: Reporting = host.feature(Reporting)
    if dependencies.notifies and any(layer.values.get("notify") for layer in settings.layers):
        from atomic.notifications.service import Notifications

        notifications = host.notifications = Notifications(host)
        host.writer.notices_for = notifications.for_commit
    runtime = Runtime(host, Caller())
    runtime.bind_human_input(options.get("human_input"))
    return runtime


@contextlib.asynccontextmanager
async def open_runtime(
    *, recover: bool | None = None, worker: bool | int = False, **options: Unpack[RuntimeOptions]
) -> AsyncIterator[Runtime]:
    """Open a runtime, for use as `async with atomic.open_runtime() as runtime`.

    Leaving the block, even by cancellation, releases its runs for another process to adopt, and leaves no task or
    process behind.

    Args:
        recover: Resume the project's crashed runs first. By default it does if `resumeInFlight` is `auto`.
        worker: Take the project's queued, crashed and due runs, and fire its schedules. A number says how many runs
            may be at work here before it takes no more.
        options: Those of `RuntimeOptions`.

    Raises:
        InvalidConfig: A setting is wrong.
        WorkflowRunStorageError: The journal cannot be opened.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "atomic.run and atomic.open_runtime need Trio. From asyncio use atomic.aio, "
            "and with no event loop atomic.run_sync."
        )
    if unknown := options.keys() - RuntimeOptions.__annotations__.keys():
        raise TypeError(f"open_runtime has no option {min(unknown)!r}.")
    cwd = Path(options.get("cwd") or ".").resolve()
    settings = Settings.load(cwd, options.get("settings"))
    if recover is None:
        recover = settings.get("resumeInFlight", Literal["ask", "auto", "never"], "ask") == "auto"
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(fewer_collections())
        store = options.get("journal")
        if store is None or isinstance(store, str | os.PathLike):
            store = await in_thread(open_store, choose_journal(store, settings), settings)
            stack.push_async_callback(_close_store, store)
        try:
            async with _open_actor_tree(store, cwd, settings, options) as runtime:
                if recover:
                    await runtime.recover()
                if worker:
                    from atomic.control.worker import working

                    async with working(runtime.host, None if worker is True else worker):
                        yield runtime
                else:
                    yield runtime
        except BaseExceptionGroup as group:
            # Only the nursery's own group is taken off. One that the caller's block raised stays a group.
            error = group.exceptions[0] if len(group.exceptions) == 1 else lone(group)
        else:
            return
    raise error


@contextlib.asynccontextmanager
async def _open_actor_tree(
    store: Store, cwd: Path, settings: Settings, options: RuntimeOptions
) -> AsyncIterator[Runtime]:
    """Assemble a runtime in a nursery of its own. At the end, release its runs, and then stop everything else."""
    async with trio.open_nursery() as outer:
        tree = await outer.start(_shielded_nursery)
        try:
            runtime = _assemble(store, cwd, settings, tree, options)
        except BaseException:
            tree.cancel_scope.cancel()
            raise
        try:
            yield runtime
        finally:
            with trio.CancelScope(shield=True):
                try:
                    await runtime.host.aclose()
                finally:
                    tree.cancel_scope.cancel()
                    await runtime.host.services.aclose()


async def _close_store(store: Store) -> None:
    with trio.CancelScope(shield=True):
        await in_thread(store.close)


async def _shielded_nursery(task_status: "trio.TaskStatus[trio.Nursery]") -> None:
    """Hold a nursery that the caller's cancellation does not reach, so that runs are released in good order."""
    with trio.CancelScope(shield=True):
        async with trio.open_nursery() as nursery:
            task_status.started(nursery)
            await trio.sleep_forever()


def model_name_for_launch(model: "str | Model | None", options: RuntimeOptions) -> str | None:
    """Return the name to launch with. A model object needs none: it is put in `options`, as the runtime's default."""
    if model is None or isinstance(model, str):
        return model
    options["models"] = [model, *options.get("models", ())]
    return None


async def run(
    workflow: Workflow[Any] | str,
    inputs: Mapping[str, object] | None = None,
    *,
    model: "str | Model | None" = None,
    agent: str | None = None,
    label: str | None = None,
    key: str | None = None,
    budget: Budget | None = None,
    dry_run: bool = False,
    **options: Unpack[RuntimeOptions],
) -> RunView:
    """Run a workflow until it ends or can go no further alone, and return the run.

    A workflow that fails raises nothing here: see the run's `status` and `error`. Cancelling the call releases the
    run, which can then be resumed.

    Args:
        workflow: A workflow, or its name, `file.py`, `file.py:name` or `plan.toml`.
        inputs: The workflow's inputs, by name.
        model: The model of stages that name none, or its name.
        agent: The external agent of stages that name none.
        label: What to call the run in lists.
        key: Makes the launch idempotent. The same key gives the same run, and continues it if its process has gone.
        budget: Caps for the whole run.
        dry_run: Only rehearse it, with stand-in results. Nothing is called or stored.
        options: Those of `RuntimeOptions`.

    Raises:
        WorkflowNotFound: No workflow has that name.
        InvalidInput: An input is wrong. No run is made.
        WorkflowRunStorageError: The journal cannot be opened or written.
    """
    model = model_name_for_launch(model, options)
    if dry_run:
        options["journal"] = ":memory:"
    async with open_runtime(recover=False, **options) as runtime:
        if dry_run:
            return await runtime.rehearse(workflow, inputs, model=model, agent=agent)
        run_id = await runtime.start(workflow, inputs, model=model, agent=agent, label=label, key=key, budget=budget)
        while is_in_outage(stopped := await runtime.wait(run_id)):
            await wait_while_blocked(runtime, run_id)
        return stopped


def run_sync(workflow: Workflow[Any] | str, inputs: Mapping[str, object] | None = None, **options: Any) -> RunView:
    """Run a workflow from a program that has no event loop. The arguments, result and errors are those of `run`."""
    if trio.lowlevel.in_trio_run():
        raise InvalidDefinition(
            "atomic.run_sync is called inside Trio. In async code write `await atomic.run(…)`. In a script that Atomic "
            'imports to find its workflow, put the call under `if __name__ == "__main__":`.'
        )
    return trio.run(functools.partial(run, workflow, inputs, **options))
