"""A plan's reports, for people and for agents."""

import itertools
import textwrap

from atomic.values.records import Json
from atomic.values.terminal import one_line


def _patch(patch: Json) -> str:
    outcome = f"applied as revision {patch['revision']}" if patch["revision"] else patch["outcome"]
    return f"Patch {patch['patch']}, asked for by {', '.join(each['node'] for each in patch['requests'])}: {outcome}"


def standing(report: Json) -> str:
    lines = [f"{report['title']}: {report['status']}, revision {report['revision']}, run {report['runId'][:8]}"]
    lines += [f"Handoffs are in {report['handoffs']}"] if report["handoffs"] else []
    titles, states = (max(len(one_line(node[key], 60)) for node in report["nodes"]) for key in ("title", "status"))
    for phase, nodes in itertools.groupby(report["nodes"], lambda node: node["phase"]):
        lines += ["", phase] if phase else [""]
        for node in nodes:
            flow = f"{', '.join(node['inputs'])} → {node['output']}".lstrip()
            lines.append(f"  {one_line(node['title'], 60):{titles}}  {node['status']:{states}}  {flow}")
    return "\n".join(lines + ([""] if report["patches"] else []) + [*map(_patch, report["patches"])])


def _comparison(compared: Json) -> str:
    changes = [f"{kind} {', '.join(compared[kind])}" for kind in ("added", "changed", "removed") if compared[kind]]
    summary = f"Revision {compared['before']} to {compared['after']}: {'; '.join(changes) or 'no node changed'}"
    return f"{summary}\n{compared['diff']}".rstrip()


def history(report: Json) -> str:
    count = len(report["revisions"])
    blocks = [(0, f"The plan has {count} revisions." if count > 1 else "The plan has only its first revision.")]
    for patch in report["patches"]:
        said = [(f"{each['node']} reported", each["problem"]) for each in patch["requests"]]
        said += [(f"{patch['replanner']} decided", patch["decision"])] if patch["decision"] else []
        lines = [f"  {who}:\n{textwrap.indent(words, '    ')}" for who, words in said]
        blocks.append((2 * patch["patch"], "\n".join([_patch(patch), *lines])))
    blocks += [(2 * max(each["before"], each["after"]) - 1, _comparison(each)) for each in report["comparisons"]]
    return "\n\n".join(block for _, block in sorted(blocks))
