"""Notes on disk that a tool node has begun to write, for the moment until the journal says so.

An audit hook cannot wait for a commit, and an async tool may keep the event loop from making one for as long as it
likes. Without the note, what it wrote before a kill would count as the user's.
"""

import contextlib
import os
import time
from pathlib import Path

import msgspec

from atomic.actors.journal_writer import RunLog
from atomic.journal.changes import CheckpointTaken
from atomic.journal.state import RunState
from atomic.system.folders import run_folder

_PREFIX = "begun-"


def note_begun_call(run_id: str, taken: CheckpointTaken) -> Path:
    """Note the event that says that a call is at work, and return the file, to be removed once that is committed."""
    note = run_folder(run_id) / f"{_PREFIX}{time.monotonic_ns():020}-{os.urandom(8).hex()}"
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_bytes(msgspec.json.encode(taken))
    return note


def notes_of_begun_calls(state: RunState) -> list[Path]:
    """Return the notes that a run's killed process has left on this host, oldest first.

    Only the oldest has a checkpoint from before all that the calls wrote.
    """
    if state.status == "pending" and not state.nodes:  # A worker takes up many runs that have never begun.
        return []
    return sorted(run_folder(state.run_id).glob(f"{_PREFIX}*"))


async def commit_begun_calls(log: RunLog) -> None:
    """Put those notes into the journal, where the calls are then seen as cut off. No process may be running the run."""
    state = log.state
    for note in notes_of_begun_calls(state):
        with contextlib.suppress(msgspec.DecodeError):  # The kill came during the note, and so before the write.
            taken = msgspec.json.decode(note.read_bytes(), type=CheckpointTaken)
            unfinished = {step for step in taken.writing if step < len(state.nodes) and not state.nodes[step].outcome}
            earliest = state.files.cut_off.get(taken.folder, msgspec.structs.replace(taken, writing=()))
            if not unfinished.issubset(earliest.writing):
                writing = tuple(sorted({*earliest.writing, *unfinished}))
                log.append(CheckpointTaken(state.updated_at, taken.folder, earliest.checkpoint, writing))
                await log.flushed()
        note.unlink()
