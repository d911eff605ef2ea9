"""Opens a runtime: this is the one place where its parts are put together."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import trio

from atomic.actors.core import lone
from atomic.actors.journal_writer import in_thread
from atomic.agent.backends import open_agent
from atomic.agent.services import Services
from atomic.authoring.definition import Workflow
from atomic.control.caller import Caller
from atomic.control.files import hooks as file_tracking
from atomic.control.host import Host
from atomic.control.launching import resume_when_block_ends
from atomic.control.operations.lifecycle import Reporting
from atomic.control.operations.messaging import intercom_of
from atomic.control.presenter import HumanInput
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.journal.events import Event
from atomic.journal.opening import choose_journal, open_store
from atomic.journal.state import RunState
from atomic.journal.store import Store
from atomic.system.garbage import fewer_collections
from atomic.system.sockets import socket_folder
from atomic.values.budget import Budget
from atomic.values.errors import InvalidDefinition
from atomic.values.records import Json
from atomic.values.settings import Settings

if TYPE_CHECKING:
    from atomic.agent.resources.extensions import Extension
    from atomic.authoring.discovery.registry import Registry
    from atomic.models.protocol import Model
    from atomic.system.admission import Admission


class RuntimeOptions(TypedDict, total=False):
    journal: "str | os.PathLike[str] | Store | None"
    """A path, a `postgresql://` URL, `:memory:`, or a store, which stays the caller's to close."""
    cwd: "str | os.PathLike[str] | None"
    workflows: Sequence[Workflow[Any]]
    """The program's own, to run by name and to resume."""
    packages: Sequence[str]
    human_input: HumanInput | None
    deps: object
    models: "Sequence[Model]"
    """The program's own, such as a scripted one. The first is the default."""
    api_keys: Mapping[str, str]
    settings: Mapping[str, Json] | None
    builtins: Mapping[str, bool]
    extensions: "Sequence[Callable[[Extension], object]]"
    admission: "Admission | None"
    on_diagnostic: Callable[[str, str], None]
    """Is given the source and the text of a problem that does not stop the work."""


def _log_diagnostic(source: str, message: str) -> None:
    import logging

    logging.getLogger("atomic").warning("%s: %s", source, message)


def _assemble(store: Store, cwd: Path, settings: Settings, nursery: trio.Nursery, options: RuntimeOptions) -> Runtime:
    def registry() -> "Registry":
        from atomic.authoring.discovery.registry import Registry

        return Registry(settings, extra=options.get("workflows", ()), packages=options.get("packages", ()))

    async def serve(stream: trio.SocketStream) -> None:
        from atomic.control.local import serve_connection

        await serve_connection(runtime, stream)

    async def read_letter(body: bytes) -> bytes:
        from atomic.control.local import serve_inbox_request

        return await serve_inbox_request(runtime, body)

    def report_undelivered(state: RunState, events: list[Event]) -> None:
        if state.posts:
            intercom_of(host).report_undelivered(state, events)

    given: dict[str, Any] = dict(options)
    services = Services(
        settings,
        nursery,
        hidden=[*store.files, socket_folder()],
        packages=lambda: host.registry().package_folders(),
        open_agent=open_agent,
        stage_mailbox=lambda share, options: intercom_of(host).open_stage(share, options),
        before_writing=lambda steps, recipe: file_tracking.watch_writing_step(host, steps, recipe),
        diagnose=options.get("on_diagnostic", _log_diagnostic),
        **{
            name: given[name] for name in ("models", "api_keys", "builtins", "extensions", "admission") if name in given
        },
    )
    host = Host(store, cwd, services, registry, options.get("deps"))
    runtime = Runtime(host, Caller())
    host.endpoint.serve, host.endpoint.read_letter = serve, read_letter
    runtime.bind_human_input(options.get("human_input"))
    host.on_commit += [report_undelivered, host.feature(Reporting).committed]
    host.before_release.append(functools.partial(file_tracking.keep_changes_on_release, host))
    host.on_released.append(functools.partial(resume_when_block_ends, host))
    return runtime


@contextlib.asynccontextmanager
async def open_runtime(
    *, recover: bool | None = None, worker: bool | int = False, **options: Unpack[RuntimeOptions]
) -> AsyncIterator[Runtime]:
    """Leaving the block releases its runs for another process to adopt, and leaves no task or process behind.

    `recover` resumes the project's crashed runs first. By default it does if `resumeInFlight` is `auto`.
    A `worker` takes the project's queued, crashed and due runs, and fires its schedules.
    A number says how many runs may be at work in it before it takes no more.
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
            stack.push_async_callback(_close, store)
        try:
            async with trio.open_nursery() as outer:
                tree = await outer.start(_shielded_nursery)
                try:
                    runtime = _assemble(store, cwd, settings, tree, options)
                except BaseException:
                    tree.cancel_scope.cancel()
                    raise
                try:
                    if recover:
                        await runtime.recover()
                    if worker:
                        from atomic.control.worker import working

                        async with working(runtime, None if worker is True else worker):
                            yield runtime
                    else:
                        yield runtime
                finally:
                    with trio.CancelScope(shield=True):
                        try:
                            await runtime.host.aclose()
                        finally:
                            tree.cancel_scope.cancel()
                            await runtime.host.services.aclose()
        except BaseExceptionGroup as group:
            error = group.exceptions[0] if len(group.exceptions) == 1 else lone(group)
        else:
            return
    raise error


async def _close(store: Store) -> None:
    with trio.CancelScope(shield=True):
        await in_thread(store.close)


async def _shielded_nursery(task_status: "trio.TaskStatus[trio.Nursery]") -> None:
    """The caller's cancellation and deadlines do not reach the runs, which are released in good order instead."""
    with trio.CancelScope(shield=True):
        async with trio.open_nursery() as nursery:
            task_status.started(nursery)
            await trio.sleep_forever()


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
    """Runs a workflow until it ends or can go no further alone."""
    if model is not None and not isinstance(model, str):
        options["models"], model = [model, *options.get("models", ())], None
    if dry_run:
        options["journal"] = ":memory:"
    async with open_runtime(recover=False, **options) as runtime:
        if dry_run:
            return await runtime.rehearse(workflow, inputs, model=model, agent=agent)
        run_id = await runtime.start(workflow, inputs, model=model, agent=agent, label=label, key=key, budget=budget)
        return await runtime.wait(run_id)


def run_sync(workflow: Workflow[Any] | str, inputs: Mapping[str, object] | None = None, **options: Any) -> RunView:
    """`run`, for a program that has no event loop."""
    if trio.lowlevel.in_trio_run():
        raise InvalidDefinition(
            "atomic.run_sync is called inside Trio. In async code write `await atomic.run(…)`. In a script that Atomic "
            'imports to find its workflow, put the call under `if __name__ == "__main__":`.'
        )
    return trio.run(functools.partial(run, workflow, inputs, **options))
