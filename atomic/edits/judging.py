"""Judges whether a run's history replays on today's code."""

from pathlib import Path
from typing import Any

import attrs

from atomic.actors.journal_writer import in_thread
from atomic.actors.mismatches import Mismatch
from atomic.authoring.definition import Workflow
from atomic.control.host import Host
from atomic.control.moving import source_here
from atomic.edits.changed_files import changed_files
from atomic.edits.source import Source
from atomic.edits.versions import NoStoredCode, Versions
from atomic.journal.code_events import Code
from atomic.journal.state import Node, RunState
from atomic.values.errors import AtomicError, WorkflowNotFound
from atomic.values.settings import is_trust_revoked


@attrs.define
class Verdict:
    """What today's code would make of a run."""

    workflow: Workflow[Any] | None = None
    """Today's, unless it cannot or must not be loaded."""
    source: Source | None = None
    error: AtomicError | None = None
    """Why it cannot be loaded."""
    own_edit: str | None = None
    """A clause about an edit that a run's steps made, which is why it must not be loaded."""
    mismatches: list[Mismatch] = attrs.Factory(list)
    """In the order of their steps."""
    changed: list[Node] = attrs.Factory(list)
    """The steps without a result that now ask for something else."""
    given_up: list[Node] = attrs.Factory(list)
    """The unfinished steps that the body does not come back to before it starts new work."""

    @property
    def reason(self) -> str | None:
        """A clause that says why the run cannot go on with today's code, or `None` if it can."""
        if self.own_edit:
            return self.own_edit
        if self.error:
            return f"the workflow cannot be loaded: {str(self.error).rstrip('.')}"
        return self.mismatches[0].reason if self.mismatches else None


def todays_definition(host: Host, state: RunState, agent: str | None = None) -> Workflow[Any]:
    """Return a run's workflow. Unless the program handed it in, it is read from its file as that is now."""
    created = state.created
    if handed_in := host.handed_in.get((created.name, created.source)):
        return handed_in
    if state.needs_trust and not is_supplied(host, state) and is_trust_revoked(host.root):
        raise WorkflowNotFound(f"Its workflow does not load while {host.root} is not trusted. Allow it: atomic trust")
    return host.registry().recover(created.name, source_here(host, state) or state.source, agent or created.variant)


def is_same(recorded: Code | None, source: Source | None) -> bool:
    """Return whether today's source is the one that a run last ran on. A workflow without a file always counts so."""
    if recorded is None or source is None:
        return recorded is None and source is None
    return recorded.hash == source.hash


async def own_edit_in_todays(host: Host, state: RunState) -> str | None:
    """Return a clause about an edit by the steps of this run or another that `todays_definition` would load."""
    handed_in = host.handed_in.get((state.created.name, state.created.source))
    has_old_code = handed_in is not None and is_same(state.code.current, host.feature(Versions).source_of(handed_in))
    if has_old_code or state.code.current is None:
        return None
    for path in await in_thread(changed_files, state.code.current, host.root):
        from atomic.edits.own_edits import OtherRunsEdits, edit_by_run  # A workflow that nobody edited needs no git.

        if state.files.may_be_needed and (edit := await in_thread(edit_by_run, state, host.root, path)):
            return edit
        if edit := await in_thread(host.feature(OtherRunsEdits).edit_since, state, path):
            return edit
    return None


async def judge(host: Host, state: RunState, *, trusts_edit: bool = False, thorough: bool = False) -> Verdict:
    """Load today's code, and try the run's history on it if it is not the code that the run last ran on.

    Args:
        trusts_edit: Load today's code even if a run's steps edited it.
        thorough: Try the history even on the same source, whose libraries may have changed.
    """
    versions = host.feature(Versions)
    recorded = state.code.current
    if not trusts_edit and (own_edit := await own_edit_in_todays(host, state)):
        return Verdict(own_edit=own_edit)
    try:
        workflow = todays_definition(host, state)
    except AtomicError as error:
        return Verdict(error=error)
    if recorded and recorded.stored and not state.nodes and _is_namesake(host, state, workflow):
        return Verdict(error=WorkflowNotFound(f"{state.source} no longer has the workflow {workflow.name!r}."))
    source = versions.source_of(workflow)
    verdict = Verdict(workflow, source)
    if thorough or not is_same(recorded, source):
        await _try_history(host, state, workflow, verdict)
    return verdict


def is_supplied(host: Host, state: RunState) -> bool:
    """Return whether the host program has a run's workflow, so that no file is read for it."""
    created = state.created
    return (created.name, created.source) in host.handed_in or host.registry().has_own(created.name)


def _is_namesake(host: Host, state: RunState, workflow: Workflow[Any]) -> bool:
    """Return whether only its name has led to a workflow. Without a history, nothing shows that it is the run's."""
    file = source_here(host, state) or state.source or ""
    if str(workflow.source) == file:  # As for nearly every queued run. Resolving the paths is slow.
        return False
    is_its_file = workflow.source is not None and workflow.source.resolve() == Path(file).resolve()
    return not is_its_file and not is_supplied(host, state)


async def _try_history(host: Host, state: RunState, workflow: Workflow[Any], verdict: Verdict) -> None:
    """Replay the run on today's workflow, and fill in the verdict."""
    from atomic.edits.captured import changed_value  # Only a run whose workflow was edited needs these.
    from atomic.edits.trial import Trials

    trials = host.feature(Trials)
    recorded = state.code.current
    files = (*(recorded.files if recorded else ()), *(verdict.source.code.files if verdict.source else ()))
    own_modules = frozenset(file.module for file in files)
    today = await trials.replay(state.run_id, workflow, own_modules)
    verdict.changed = today.changed
    verdict.given_up = today.given_up
    mismatches = today.mismatches
    if recorded is None or is_same(recorded, verdict.source):
        mismatches = [each for each in mismatches if not each.misfit or each.misfit.loses_data]
    elif today.captured:
        # The old code is replayed too, so that both see the same results, environment and libraries.
        try:
            stored = await host.feature(Versions).stored(state)
            before = (await trials.replay(state.run_id, stored, own_modules)).captured
        except NoStoredCode:
            before = None
        for index, captured in today.captured.items():
            node = today.state.nodes[index]
            if before is None and index in today.other_recipes:
                mismatches.append(Mismatch(node, f"step {node.start.name!r} now captures other values"))
            elif before and (name := changed_value(before.get(index, {}), captured)):
                mismatches.append(Mismatch(node, f"step {node.start.name!r} ran with another value of {name!r}"))
    verdict.mismatches = sorted(mismatches, key=lambda each: each.step.index if each.step else -1)
