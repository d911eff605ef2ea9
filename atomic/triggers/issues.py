"""Turns labelled issues into launches."""

from atomic.control.host import Host
from atomic.triggers.kinds import Issues, Launch
from atomic.triggers.starting import Starter
from atomic.triggers.table import ActiveTrigger
from atomic.values.errors import AtomicError
from atomic.values.terminal import one_line

_CHANGED = "This issue has changed since it was labelled, so no run was started. Read it, and label it again."


async def launches_for_issues(host: Host, active: ActiveTrigger[Issues], problems: list[str]) -> list[Launch]:
    """Return a launch for each labelling that has no run, and whose issue still says what was labelled.

    An issue that has changed gets a comment instead. If that fails, it is added to `problems`.
    """
    forge = await host.services.forges.of(host.cwd)
    forge.api.require_spare_requests()
    launches = []
    for found in await forge.labelled_issues(active.trigger.label):
        issue = found.issue
        group = f"{forge.repository}#{issue.number}"
        key = f"issue:{active.workflow.name}:{group}:{found.labelling.id}"
        if await host.feature(Starter).run_with_key(active, key):  # Its run's own comments count as changes.
            continue
        if found.is_vouched_for:
            label = one_line(f"#{issue.number} {issue.title}")
            launches.append(Launch({"issue": issue}, key=key, group=group, label=label))
            continue
        try:
            await forge.comment_once(issue.number, _CHANGED, key=f"changed-{found.labelling.id}")
        except AtomicError as error:
            problems.append(f"Issue {issue.number} has changed since it was labelled, and has no run. {error}")
    return launches
