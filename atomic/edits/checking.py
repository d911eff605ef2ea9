"""Tells, before an edit is deployed or a run resumed, what the edit would do to unfinished runs."""

import difflib
import importlib.util
from pathlib import Path

import attrs
import trio

from atomic.actors.journal_writer import in_thread, read_state
from atomic.control.host import Host
from atomic.control.moving import source_here
from atomic.edits.choosing import how_to_move
from atomic.edits.interface import RunCheck
from atomic.edits.judging import is_supplied, judge
from atomic.edits.source import is_plan
from atomic.edits.versions import NoStoredCode, Versions
from atomic.journal.replay import finished_after
from atomic.journal.state import RunState
from atomic.journal.statuses import RunStatus
from atomic.values.errors import WorkflowRunStorageError

_UNFINISHED: list[RunStatus] = ["pending", "running", "waiting", "paused", "blocked", "failed"]
_AT_ONCE = 16
"""How many runs are tried together. A body may sleep outside its steps, or a journal be far away."""


@attrs.frozen
class EditPreview:
    """Why a resume would go on with a run's stored code, and how today's differs from that."""

    reason: str
    advice: str
    """How the run can come to today's code."""
    diff: str
    is_imported: bool
    """Whether the stored code came from another journal, and has yet to be agreed to."""


async def check_runs(host: Host, workflow: str | None) -> list[RunCheck]:
    """Try the project's unfinished runs, or those of one workflow, on today's code. The oldest comes first."""
    listings = await in_thread(host.store.list_runs, host.project, _UNFINISHED, 1 << 31)
    checks: dict[str, RunCheck] = {}
    waiting = iter(listings)

    async def work() -> None:
        for listing in waiting:
            try:
                state = await in_thread(read_state, host.store, listing.run_id)
            except WorkflowRunStorageError as error:
                if workflow in (None, listing.name):
                    checks[listing.run_id] = RunCheck(listing.run_id, listing.name, False, reason=str(error))
                continue
            can_go_on = not (state.final or finished_after(state, state.retry))
            if can_go_on and (workflow is None or _is_run_of(host, state, workflow)):
                checks[listing.run_id] = await _check(host, state)

    async with trio.open_nursery() as nursery:
        for _ in range(_AT_ONCE):
            nursery.start_soon(work)
    if workflow is not None and not checks:
        host.registry().check_exists(workflow, host.cwd)  # A misspelt name must not pass as "nothing to worry about".
    return [checks[each.run_id] for each in reversed(listings) if each.run_id in checks]


def _is_run_of(host: Host, state: RunState, target: str) -> bool:
    """Return whether a name, `file.py`, `file.py:name` or `plan.toml` means this run's workflow."""
    file, colon, name = target.rpartition(":")
    if not (colon and file.lower().endswith(".py")):
        is_file = target.lower().endswith(".py") or is_plan(target)
        file, name = (target, "") if is_file else ("", target)
    source = Path(source_here(host, state) or state.source or "")
    if file and (host.cwd / Path(file).expanduser()).resolve() != source.resolve():
        return False
    return not name or state.created.name in (name, name.replace("_", "-"))


async def _check(host: Host, state: RunState) -> RunCheck:
    name = state.created.name
    code = state.code.current
    if code and not code.stored and not is_supplied(host, state):  # Importing its file might run a whole program.
        return RunCheck(state.run_id, name, False, reason="only its own program can load it, and so check it")
    verdict = await judge(host, state, thorough=True)
    if verdict.reason:
        step = verdict.mismatches[0].step if verdict.mismatches else None
        return RunCheck(state.run_id, name, False, step.start.name if step else None, verdict.reason)
    for node in (*verdict.changed, *verdict.given_up):
        if node.start.kind == "gate" and node.status == "waiting":
            note = f"it stays on its old code if its open question {node.start.name!r} is answered before a resume"
            return RunCheck(state.run_id, name, True, reason=note)
    return RunCheck(state.run_id, name, True)


async def preview(host: Host, state: RunState) -> EditPreview | None:
    """Return what a person should see before a resume goes on with stored code, or `None` if it would not."""
    code = state.code.current
    versions = host.feature(Versions)
    try:
        versions.check_allowed(state, agreed=True)
    except NoStoredCode:
        return None
    verdict = await judge(host, state)
    if code is None or verdict.reason is None:
        return None
    contents = await versions.contents_of(code)
    old = {file.path: contents.get(file.content, b"") for file in code.files}
    if source := verdict.source:
        new = {file.path: source.contents[file.content] for file in source.code.files}
    else:
        new = {path: _read(host.root / path) for path in old}
    lines: list[str] = []
    for path in old | new:
        versions_of_file = _lines(old.get(path, b"")), _lines(new.get(path, b""))
        lines += difflib.unified_diff(*versions_of_file, f"{path} (stored)", f"{path} (today)", lineterm="")
    return EditPreview(verdict.reason, how_to_move(state, verdict), "\n".join(lines), code.imported)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes() if file.is_file() else b""
    except OSError:
        return b""


def _lines(text: bytes) -> list[str]:
    try:
        return importlib.util.decode_source(text).splitlines()
    except (SyntaxError, UnicodeError):
        return text.decode(errors="replace").splitlines()
