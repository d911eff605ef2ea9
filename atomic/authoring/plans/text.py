"""Writes a plan's reports as text, for people and for agents."""

import itertools
import textwrap

from atomic.values.records import Json
from atomic.values.terminal import duration, one_line


def _patch(patch: Json) -> str:
    outcome = f"applied as revision {patch['revision']}" if patch["revision"] else patch["outcome"]
    nodes = ", ".join(request["node"] for request in patch["requests"])
    return f"Patch {patch['patch']}, asked for by {nodes}: {outcome}"


def _elapsed(run_or_node: Json) -> str:
    return "" if run_or_node["elapsedMs"] is None else duration(run_or_node["elapsedMs"] / 1000)


def standing(report: Json) -> str:
    """Return the result of `reports.standing` as a table of the nodes, under their phases."""
    facts = f"{report['status']}, {_elapsed(report)}, revision {report['revision']}, run {report['runId'][:8]}"
    lines = [f"{report['title']}: {facts}"]
    if report["handoffs"]:
        lines.append(f"Handoffs are in {report['handoffs']}")
    title_width = max(len(one_line(node["title"], 60)) for node in report["nodes"])
    status_width = max(len(node["status"]) for node in report["nodes"])
    time_width = max(len(_elapsed(node)) for node in report["nodes"])
    for phase, nodes in itertools.groupby(report["nodes"], lambda node: node["phase"]):
        lines.append("")
        if phase:
            lines.append(phase)
        for node in nodes:
            flow = f"{', '.join(node['inputs'])} → {node['output']}".lstrip()
            progress = f"{node['status']:{status_width}}  {_elapsed(node):>{time_width}}"
            lines.append(f"  {one_line(node['title'], 60):{title_width}}  {progress}  {flow}")
    if report["patches"]:
        lines.append("")
        lines += [_patch(patch) for patch in report["patches"]]
    return "\n".join(lines)


def _comparison(compared: Json) -> str:
    changes = [f"{kind} {', '.join(compared[kind])}" for kind in ("added", "changed", "removed") if compared[kind]]
    summary = f"Revision {compared['before']} to {compared['after']}: {'; '.join(changes) or 'no node changed'}"
    return f"{summary}\n{compared['diff']}".rstrip()


def history(report: Json) -> str:
    """Return the result of `reports.history` as text, with each patch before the revision that it led to."""
    count = len(report["revisions"])
    heading = f"The plan has {count} revisions." if count > 1 else "The plan has only its first revision."
    blocks = []  # Each has its revision, then 0 for how that came about or 1 for the patch to it, and its text.
    for compared in report["comparisons"]:
        blocks.append((max(compared["before"], compared["after"]), 0, _comparison(compared)))
    for patch in report["patches"]:
        lines = [_patch(patch)]
        for request in patch["requests"]:
            lines.append(_quoted(f"{request['node']} reported", request["problem"]))
        if patch["decision"]:
            lines.append(_quoted(f"{patch['replanner']} decided", patch["decision"]))
        blocks.append((patch["patch"], 1, "\n".join(lines)))
    return "\n\n".join([heading, *(text for _, _, text in sorted(blocks))])


def _quoted(heading: str, words: str) -> str:
    return f"  {heading}:\n{textwrap.indent(words, '    ')}"
