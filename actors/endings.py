"""How an error that ends a run is recorded: its explanation, and the steps that a resume tries again."""

from collections.abc import Collection

from atomic.journal.cleanup import descendants, did_work
from atomic.journal.events import RecordedError, RunChanged
from atomic.journal.failures import failed_steps, failure_of
from atomic.journal.state import RunState


def failed_ending(state: RunState, error: BaseException, unseen: Collection[int], now: float) -> RunChanged:
    """Return the event that fails the run with this error. `unseen` are the steps whose results the body never took."""
    return RunChanged(now, "failed", error=_explain(state, error), retry=_steps_to_retry(state, error, unseen))


def _steps_to_retry(state: RunState, error: BaseException, unseen: Collection[int]) -> tuple[int, ...]:
    """Return the steps whose errors ended the run, and those that failed on the way if nothing was built on them."""
    retry = _with_causes(state, set(failed_steps(error)))
    failed_on_the_way = {*failed_steps(error, implicit=True), *unseen} - retry
    for index in failed_on_the_way:
        node = state.nodes[index]
        if not node.error or node.start.kind == "timeout":
            continue
        if not any(did_work(later) for _, later in descendants(state.nodes, {index})):
            retry |= _with_causes(state, {index})
    return tuple(sorted(retry))


def _with_causes(state: RunState, steps: set[int]) -> set[int]:
    """Return these steps, and the steps inside them whose errors made them fail."""
    causes: set[int] = set()
    for index in steps:
        if outcome := state.nodes[index].outcome:
            causes.update(outcome.causes)
    if not causes:
        return steps
    return steps | _with_causes(state, causes)


def _explain(state: RunState, error: BaseException) -> RecordedError:
    """Return the error as a failure that names the step behind it, and follows the author's frames into that step."""
    failure = failure_of(error)
    index = next(failed_steps(error), None)
    if index is None:
        return failure
    node = state.nodes[index]
    if node.error is None or node.error.message != failure.message:
        return failure
    name = node.start.name
    if repr(name) not in failure.message:
        failure.message = f"Step {name!r} failed: {failure.message.removeprefix(f'{name}: ')}"
    if node.error.code == "error":
        failure.traceback += node.error.traceback
    else:  # Atomic's own errors explain themselves.
        failure.traceback = ""
    return failure
