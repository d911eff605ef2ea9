"""The diff that is part of a prompt's result, when its stage works in a worktree."""

import trio

from atomic.actors.recorder import RunRecorder
from atomic.control.files.history import history_of
from atomic.journal.state import Node
from atomic.system.processes import Processes
from atomic.values import limits
from atomic.workspace.diffs import diff_of
from atomic.workspace.patches import readable_patch


async def diff_for_result(recorder: RunRecorder, processes: Processes, prompt: Node, folder: str) -> str:
    """Return what all of a prompt's attempts changed in a folder, with secrets masked. A long diff is cut."""
    await recorder.flushed()  # The state has its last change only once that is committed.
    state = recorder.state
    history = await history_of(recorder.log.store, processes, state)
    diffs = await diff_of(processes, await history.of_steps([prompt.index]).net(folder))
    patch = await trio.to_thread.run_sync(lambda: readable_patch(diffs).encode())
    if len(patch) <= limits.WORKTREE_DIFF_BYTES:
        return patch.decode()
    stage = prompt if prompt.start.kind == "stage" else next(state.enclosing(prompt))
    start = patch[: patch.rfind(b"\n", 0, limits.WORKTREE_DIFF_BYTES) + 1].decode()
    return f"{start}[Cut. See it all with: atomic diff {state.run_id[:8]} --step {state.node_id(stage)}]\n"
