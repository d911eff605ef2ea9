"""A dry run: the real engine on a journal in memory, with a stand-in for every step."""

import contextlib
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any

import attrs
import msgspec
import trio

from atomic.actors.core import Supervisor
from atomic.actors.journal_writer import JournalWriter, RunLog, in_thread
from atomic.actors.parts import RunParts
from atomic.actors.run import EndListener, start_run
from atomic.authoring.calling import run_body
from atomic.authoring.definition import Workflow
from atomic.authoring.dry_run.rehearser import Rehearser, ShownPrompt
from atomic.authoring.dry_run.unreached import UnreachedCall, unreached_calls
from atomic.control.drawing import as_text
from atomic.control.host import Host
from atomic.control.node_views import Error
from atomic.control.views import RunView, run_view
from atomic.journal.codec import Codec
from atomic.journal.events import RunChanged, RunCreated
from atomic.journal.sqlite import SqliteStore
from atomic.journal.store import Lease
from atomic.values import limits

NOTICE = "This was a rehearsal (dry run), with stand-in results: no model, tool or shell ran, and nothing was stored."
_UNTYPED = "The rehearsal was cut short at the result of a tool that has no return type. Annotate its function."


@attrs.frozen(kw_only=True, slots=False)  # A fork's dry run is this and a `Forked`.
class Rehearsal(RunView):
    """The result of a dry run. Its status is `failed` if it found a mistake, and `skipped` if it was cut short."""

    dry_run: bool = True
    prompts: tuple[ShownPrompt, ...] = ()
    unreached: tuple[UnreachedCall, ...] = ()
    """The calls in the workflow's source that its path did not lead to, and that are therefore unchecked."""

    def __str__(self) -> str:
        prompts = [f"Prompt of {each.stage}:\n{textwrap.indent(each.text, '  ')}" for each in self.prompts]
        ending = "\n".join(filter(None, [*self.warnings[1:], self.reason, self._verdict(), NOTICE]))
        return "\n\n".join([f"Rehearsal of {as_text(self)}", *prompts, ending])

    def _verdict(self) -> str:
        if self.error:
            return (self.traceback or "") + self.error.message
        if not self.unreached:
            return "No mistake was found."
        calls = [f"  {each.file.removeprefix(f'{self.cwd}/')}:{each.line}: {each.call}" for each in self.unreached]
        return "\n".join(
            ["The path that it took has no mistake. It never reached these calls, which are unchecked:", *calls]
        )


async def rehearse(
    host: Host, workflow: Workflow[Any], created: RunCreated, make_source: Callable[[RunParts], Rehearser] = Rehearser
) -> Rehearsal:
    """Run a workflow on stand-ins, and return what that showed.

    The run is not hosted, so no listener, hook or other process learns of it.
    """
    rehearser: Rehearser
    listener = EndListener()
    clock = host.services.clock
    reached: set[tuple[CodeType, int]] = set()

    async def body(parts: RunParts) -> RunChanged:
        nonlocal rehearser
        rehearser = make_source(parts)
        parts.calls.reached = reached
        try:
            return await run_body(workflow, host.deps, parts, source=rehearser)
        except Exception as error:
            if "StandIn" not in repr(error) and "<stand-in>" not in repr(error):
                raise
            return RunChanged(clock(), "skipped", reason=f"{_UNTYPED} ({error})")

    # The shield keeps the caller's deadline from the body, whose steps would refuse it.
    with contextlib.closing(SqliteStore(":memory:")) as store, trio.CancelScope(shield=True):
        async with trio.open_nursery() as nursery:
            supervisor = Supervisor(nursery, lambda error: listener.ended.set())
            writer = JournalWriter(store)
            supervisor.spawn(writer)
            log = RunLog.create(
                writer, Lease(created.run_id, host.owner), msgspec.structs.replace(created, forked_from=None)
            )
            log.append(RunChanged(clock(), "running", "start"))
            await log.flushed()
            start_run(supervisor, log, body, host.services, listener)
            with trio.move_on_after(limits.DRY_RUN_SECONDS) as time_limit:
                await listener.ended.wait()
            if time_limit.cancelled_caught:
                rehearser.cut_short(f"the body was still at work after {limits.DRY_RUN_SECONDS:g} seconds")
                await listener.ended.wait()
            nursery.cancel_scope.cancel()
    log.state.created = created  # While it ran it was no fork, which would have looked for its source in this journal.
    run = run_view(log.state, None, Codec(workflow.namespace), log.state.nodes)
    fields: dict[str, Any] = attrs.asdict(run, recurse=False)
    fields |= {"resumable": False, "worktrees": (), "warnings": (NOTICE, *rehearser.warnings)}
    if run.status in ("blocked", "cancelled"):  # By `ctx.exit`, which stand-ins may well lead to.
        fields |= {"status": "skipped", "error": None, "reason": f"It exited as {run.status}. {run.reason or ''}"}
    if rehearser.mistakes:
        found = [*rehearser.mistakes, *([run.error.message] if run.error and run.status == "failed" else [])]
        fields |= {"status": "failed", "error": Error("INVALID_INPUT", "\n".join(found))}
    unreached = await in_thread(unreached_calls, workflow, reached)
    return Rehearsal(**fields, prompts=tuple(rehearser.prompts), unreached=tuple(unreached))
