"""What a live run has spent, up to this instant."""

from atomic.actors.journal_writer import RunLog
from atomic.journal.events import Spent
from atomic.journal.state import Node
from atomic.values.usage import Usage


class Spending:
    """Counts a charge when it is queued for the journal, whereas the run's state counts it once it is committed.

    The next request in a provider's queue starts in between, so budgets are checked against these totals.
    """

    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._of_run = log.state.usage
        self._of_steps: dict[int, Usage] = {}
        """The totals of the steps that were charged in this process. The state has those of the others."""

    def of(self, node: Node | None) -> Usage:
        """Returns the total of a step with all that it holds, or with `None` that of the whole run."""
        if node is None:
            return self._of_run
        return self._of_steps.get(node.index, node.usage)

    def add(self, charge: Spent) -> None:
        """Counts a charge, and queues it for the journal."""
        state = self._log.state
        self._of_run += charge.usage
        if charge.step is not None:
            step = state.nodes[charge.step]
            for node in (step, *state.enclosing(step)):
                self._of_steps[node.index] = self.of(node) + charge.usage
        self._log.append(charge)
