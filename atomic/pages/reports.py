"""Gathers all that a report says of a run."""

import attrs

from atomic.actors.journal_writer import in_thread
from atomic.agent.collector import Row
from atomic.agent.conversation import transcript
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations import files, inspection
from atomic.control.reading import look_at
from atomic.control.step_details import StageDetail, recorded_details
from atomic.control.views import RunView
from atomic.pages.changes import Changes, changes_of_run
from atomic.pages.conversations import rows_of
from atomic.pages.masking import remember_secrets
from atomic.pages.steps import Step, steps_of
from atomic.values.errors import AtomicError


@attrs.frozen
class Report:
    """A run with all its steps. `details` and `conversations` are by the id of a step."""

    run: RunView
    steps: list[Step]
    details: dict[str, StageDetail]
    conversations: dict[str, list[Row]]
    changes: Changes


async def read_changes(host: Host, caller: Caller, run: RunView, step: str | None = None) -> Changes:
    """Return what a run or one of its steps has changed. If that cannot be told, a note says why."""
    if not run.has_changes:
        return Changes()
    try:
        diff = await files.diff(host, caller, run.run_id, step=step, readable=True)
    except AtomicError as error:
        return Changes(notes=[str(error)])
    return await in_thread(changes_of_run, diff)


async def read_report(host: Host, caller: Caller, run_id: str) -> Report:
    """Return the report of a run, as it is now."""
    await in_thread(remember_secrets, host.settings.project)
    state, owner = await look_at(host, run_id)
    run = await inspection.describe(host, state, owner)
    nodes = [state.nodes[node.index] for node in run.nodes]
    details = {detail.node.id: detail for detail in recorded_details(state, nodes, owned=bool(owner))}

    def read_conversations() -> dict[str, list[Row]]:
        stages = (node for node in run.nodes if node.kind == "stage")
        return {node.id: rows_of(transcript(host.store.read(run.run_id, node.index))) for node in stages}

    conversations = await in_thread(read_conversations)
    changes = await read_changes(host, caller, run)
    return Report(run, await in_thread(steps_of, run, run.nodes), details, conversations, changes)
