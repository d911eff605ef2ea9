"""The ways in which a body can differ from its run's history, and the words for them."""

import shlex
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec

from atomic.journal.classes import Misfit
from atomic.journal.replay import Key
from atomic.journal.state import Node

CODE = "insufficient_state"
"""The error code of a history that does not replay."""


class Mismatch(msgspec.Struct, frozen=True):
    """One reason why a history does not replay on some code."""

    step: Node | None
    """The recorded step at which it shows, if it shows at one."""
    reason: str
    """A clause, such as "step 'build' was recorded with …"."""
    can_be_accepted: bool = True
    """Whether the body could go on with the step's recorded result, if a person said so."""
    digest: str | None = None
    """The hash of what the step is now asked, if that is what differs."""
    misfit: Misfit | None = None
    unasked: bool = False


class Trial(Protocol):
    """Hears how a body differs from its history, in a replay that is made only to find that out."""

    def mismatch(self, mismatch: Mismatch) -> None:
        """Hear of a difference. The body goes on with the recorded result, so that later ones show too."""

    def replayed(
        self, node: Node, function: Callable[..., Any], values: Mapping[str, object], recipe: Callable[[], str] | None
    ) -> None:
        """Hear that a tool or a nested workflow was skipped. `values` shape its result, and are not in its request."""

    def raised(self, error: Exception) -> None:
        """Hear that a branch or a nested workflow has ended with an error."""

    def ended(self, changed: list[Node], displaced: list[tuple[Node, Key]]) -> None:
        """Hear that replay is over, and stop the run.

        `changed` are the steps without a result that now ask for something else. Each of `displaced` is a result
        that the body has not asked for, with the new step that its branch asks for instead.
        """


def changed_request(node: Node, asked: str, hashed: str) -> Mismatch:
    """Return the mismatch of a finished step that asks for something else than it recorded."""
    recorded = node.start.asked or "no arguments"
    if recorded == asked:
        asked = "the same beginning and end, but something else between them"
    reason = f"step {node.start.name!r} was recorded with {recorded}, and now asks for {asked or 'none'}"
    return Mismatch(node, reason, digest=hashed)


def displaced_result(node: Node, new_step: Key) -> Mismatch:
    """Return the mismatch of a branch that asks for new work, while it has a result that it has not asked for."""
    _, kind, name, _ = new_step
    was = f"{node.start.kind} {node.start.name!r}"
    return Mismatch(node, f"the journal has {was} next, and the workflow now asks for {kind} {name!r}", unasked=True)


def changed_class(node: Node | None, misfit: Misfit) -> Mismatch:
    """Return the mismatch of a result, or with no step of the run's inputs, whose class is no longer the same."""
    what = f"the result of step {node.start.name!r}" if node else "one of its inputs"
    can_be_accepted = node is not None and misfit.fields is not None
    return Mismatch(node, f"{what} {misfit.problem}", can_be_accepted, misfit=misfit)


def explain_block(run_id: str, mismatch: Mismatch, *, source_is_known: bool, shared: str | None) -> str:
    """Return why a run cannot go on with the code that it is on. `shared` is a lock or the like that its body uses."""
    run = run_id[:8]
    if shared:
        cause = (
            f"Its branches share a {shared}, which lets them go on in an order that the journal does not record. "
            "Limit them with ctx.map(…, concurrency=) instead."
        )
    elif mismatch.step and "~" in mismatch.step.start.branch:
        cause = "Tasks of your own nursery start in any order, so each must choose its work by its key."
    else:
        cause = (
            "The cause is a library that has changed, or something that the body reads or waits for outside its steps."
        )
    if source_is_known:
        cause = f"The workflow's source is unchanged. {cause}"
    elif not shared:
        cause = f"If the workflow was edited, restore it. Otherwise {cause[0].lower()}{cause[1:]}"
    lines = [f"Run {run} cannot go on: {mismatch.reason}.", cause]
    if mismatch.step and mismatch.can_be_accepted:
        lines.append(f"To keep that step's result all the same: {accept_command(run_id, [mismatch])}")
    lines.append(f"To run it again from there: atomic fork {run}")
    return "\n".join(lines)


def accept_command(run_id: str, mismatches: list[Mismatch]) -> str:
    """Return the command that resumes a run with these steps' recorded results."""
    names = dict.fromkeys(each.step.start.name for each in mismatches if each.step)
    return f"atomic resume {run_id[:8]}" + "".join(f" --accept {shlex.quote(name)}" for name in names)
