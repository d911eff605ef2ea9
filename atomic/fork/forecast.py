"""Makes a fork's dry run, which tells what the fork would reuse."""

import functools
from pathlib import Path
from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.authoring.dry_run.forecast import Forecaster
from atomic.control.host import Host
from atomic.control.rehearsal import Rehearsal, rehearse
from atomic.fork.planning import with_files_checked
from atomic.fork.report import Forked, eligibility
from atomic.journal.events import RunCreated
from atomic.journal.fork_events import ForkPlan
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput


@attrs.frozen(kw_only=True)
class Forecast(Rehearsal, Forked):
    """The result of a fork's dry run. Each of its nodes is marked as reused, or with why it would run."""

    def __str__(self) -> str:
        reused = sum(1 for node in self.nodes if node.reused)
        ran = sum(1 for node in self.nodes if node.not_reused)
        outlook = f"A fork would reuse {reused:,} of {reused + ran:,} steps, if its questions get the same answers."
        return f"{super().__str__()}\n{outlook}"


async def forecast(
    host: Host, workflow: Workflow[Any], created: RunCreated, source: RunState, plan: ForkPlan
) -> Forecast:
    """Rehearse a fork, and store nothing. Raises `InvalidInput` if the source is a plan's run."""
    if source.plan:
        raise InvalidInput("A plan's nodes are compared by handoff files, which a dry run does not write.")
    plan = await with_files_checked(plan, source, Path(created.cwd), host)
    rehearsal = await rehearse(host, workflow, created, functools.partial(Forecaster, source=source, plan=plan))
    return Forecast(**attrs.asdict(rehearsal, recurse=False), eligibility=eligibility(source, plan, created))
