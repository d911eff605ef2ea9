"""What a resume does about the steps that came after the failures which it tries again.

Usually a finished one forbids the resume, because it has acted on the failure. A model's outage is no verdict on a
stage's work, however. There the `finally` and `except` blocks that ran are superseded: the stage goes on, and those
blocks run afresh when the body next comes to them.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol, TypeVar

from atomic.journal.events import RecordedError, StepFinished, StepStarted
from atomic.journal.statuses import StepStatus


class RecordedStep(Protocol):
    """What these rules read of a `Node`. The fold, which defines that class, applies them."""

    index: int
    start: StepStarted
    parents: tuple[int, ...]
    status: StepStatus
    opened: int
    settled: int
    version: int
    outcome: StepFinished | None
    error: RecordedError | None
    superseded: bool


N = TypeVar("N", bound=RecordedStep)

WORK = ("tool", "stage", "prompt", "workflow")
"""The kinds of step that act on the world."""


def descendants(nodes: Sequence[N], failed: Collection[int]) -> Iterator[tuple[N, N]]:
    """Yield pairs of a failed step and a step that came after it, leaving out those that are already superseded."""
    if not failed:
        return
    origin = {index: index for index in failed}
    seen: dict[int, int | None] = {}  # Siblings share one tuple of parents, which may be long.
    for node in nodes[min(failed) :]:
        if id(node.parents) not in seen:
            seen[id(node.parents)] = next((origin[parent] for parent in node.parents if parent in origin), None)
        source = seen[id(node.parents)]
        if source is None and node.start.within is not None and node.start.within not in failed:
            source = origin.get(node.start.within)
        if source is None and node.start.cleanup:  # The failure may be what cancelled its branch.
            source = next((index for index in failed if nodes[index].settled < node.opened), None)
        if source is None or node.index in failed or node.superseded:
            continue
        origin[node.index] = source
        yield nodes[source], node


def did_work(node: RecordedStep) -> bool:
    """Return whether the step acts on the world, and has succeeded."""
    return node.start.kind in WORK and node.outcome is not None and node.outcome.error is None


def outages_among(nodes: Sequence[N], failed: Collection[int]) -> list[N]:
    """Return the prompts whose model failed, or nothing if the run failed for some other cause as well."""
    outages = []
    for index in failed:
        node = nodes[index]
        if node.start.kind in ("stage", "prompt") and node.error and node.error.code == "model_failed":
            outages.append(node)
        elif not (node.start.after_error or (node.outcome and node.outcome.causes)):
            return []
    return outages


def cleanup_after_outages(nodes: Sequence[N], failed: Collection[int]) -> list[N]:
    """Return the steps that a resume supersedes when it tries these failed steps again."""
    outages = outages_among(nodes, failed)
    if not outages:
        return []
    first = min(node.settled for node in outages)
    later = [node for node in nodes if node.opened > first and not node.superseded]
    conversations = {node.start.within for node in outages if node.start.kind == "prompt"}
    # The maps and races that an outage ended, and whose other branches it therefore cancelled.
    groups = [f"{node.start.branch}[" for node in later if node.start.kind == "decision"]
    ended = tuple(group for group in groups if any(node.start.branch.startswith(group) for node in outages))

    cleanup: dict[int, N] = {}
    for _, node in descendants(nodes, failed):
        start = node.start
        if start.kind == "prompt" and start.within in conversations:
            continue  # The conversation has moved on, and cannot be taken back.
        if start.cleanup and not start.branch.startswith(ended):
            continue
        if start.after_error or start.within in cleanup:
            cleanup[node.index] = node

    # Recorded times, ids and decisions have no parents, so they are found by their branch.
    branches = {nodes[index].start.branch for index in (*cleanup, *failed)}
    for node in later:
        if node.start.kind not in ("note", "decision") or not node.start.after_error:
            continue
        if any(f"{branch}[".startswith(f"{node.start.branch}[") for branch in branches):
            cleanup[node.index] = node
    return list(cleanup.values())


def stages_cut_off(nodes: Sequence[N], outages: Collection[N]) -> set[int]:
    """Return the stages whose conversations the outages stopped: their own, and those cancelled beside them."""
    first = min(node.settled for node in outages)
    cancelled = [node for node in nodes if node.status == "cancelled" and node.version > first]
    stages = {node.index for node in (*outages, *cancelled) if node.start.kind == "stage"}
    return stages | {
        node.start.within for node in outages if node.start.kind == "prompt" and node.start.within is not None
    }


def notice_of(cleanup: Collection[RecordedStep]) -> str | None:
    """Return what a resumed agent is told, since the cleanup may have removed something that it relies on."""
    names = list(dict.fromkeys(repr(node.start.name) for node in cleanup if did_work(node)))
    if not names:
        return None
    return (
        f"A model outage interrupted your work, and the workflow then ran its cleanup steps: {', '.join(names[:10])}. "
        "Check that the files and services you rely on are still as you left them, and then go on with your task."
    )
