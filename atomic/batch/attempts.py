"""Work that must start again gets a new run with the next key. The earlier runs stay, so a budget still counts them."""

from atomic.actors.journal_writer import read_state
from atomic.journal.state import RunState
from atomic.journal.store import Store


def _key_of_attempt(key: str, earlier: int) -> str:
    return f"{key}/{earlier + 1}" if earlier else key


def _run_ids(store: Store, project: str, key: str) -> list[str]:
    run_ids: list[str] = []
    while found := store.find(_key_of_attempt(key, len(run_ids)), project):
        run_ids.append(found[0].run_id)
    return run_ids


def attempts_at(store: Store, project: str, key: str) -> list[RunState]:
    """Return the runs that were started for this key, oldest first. Only the last one's result counts. It blocks."""
    return [read_state(store, run_id) for run_id in _run_ids(store, project, key)]


def key_of_next_attempt(store: Store, project: str, key: str) -> str:
    """Return the launch key with which the work of this key starts, or starts again. It blocks."""
    return _key_of_attempt(key, len(_run_ids(store, project, key)))
