"""Makes a fork's dry run, which tells what the fork would reuse."""

import functools
from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.authoring.dry_run.forecast import Forecaster
from atomic.control.host import Host
from atomic.control.rehearsal import Rehearsal, rehearse
from atomic.fork.planning import Preparation
from atomic.fork.report import Forked, describe_stale, eligibility
from atomic.journal.events import RunCreated
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput


@attrs.frozen(kw_only=True)
class Forecast(Rehearsal, Forked):
    """The result of a fork's dry run. Each of its nodes is marked as reused, or with why it would run."""

    def __str__(self) -> str:
        reused = sum(1 for node in self.nodes if node.reused)
        ran = sum(1 for node in self.nodes if node.not_reused)
        outlook = f"A fork would reuse {reused:,} of {reused + ran:,} steps, if its questions get the same answers."
        lines = [super().__str__(), outlook]
        if stale := self.eligibility.stale:
            lines += [
                describe_stale(stale),
                "They count as reused here. Add --rerun to see them run again.",
            ]
        return "\n".join(lines)


async def forecast(
    host: Host, workflow: Workflow[Any], created: RunCreated, source: RunState, prepared: Preparation
) -> Forecast:
    """Rehearse a fork, and store nothing. Raises `InvalidInput` if the source is a plan's run."""
    if source.plan:
        raise InvalidInput("A plan's nodes are compared by handoff files, which a dry run does not write.")
    plan = prepared.plan
    forecaster = functools.partial(Forecaster, source=source, plan=plan, history=prepared.history, deps=host.deps)
    rehearsal = await rehearse(host, workflow, created, forecaster)
    may_reuse = eligibility(source, plan, created, prepared.stale)
    return Forecast(**attrs.asdict(rehearsal, recurse=False), eligibility=may_reuse)
