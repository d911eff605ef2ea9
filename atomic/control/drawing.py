"""A run's graph as text, or for Mermaid."""

from atomic.control.node_views import NodeView
from atomic.control.views import RunView
from atomic.values.terminal import one_line

MARKS = {
    "pending": "○",
    "running": "●",
    "waiting": "?",
    "paused": "‖",
    "blocked": "!",
    "crashed": "✗",
    "completed": "✓",
    "failed": "✗",
    "skipped": "-",
    "cancelled": "⊘",
}
_SHAPES = {"stage": '(["{}"])', "gate": '{{"{}"}}', "workflow": '[["{}"]]', "timer": '(("{}"))'}
_NAMED_PARENTS = 4


def as_text(run: RunView) -> str:
    """Steps in layers. A step names its parents unless they are the whole layer above it."""
    depth: dict[str, int] = {}
    layers: list[list[NodeView]] = []
    below: dict[int, int] = {}
    for node in run.nodes:
        if id(node.parent_ids) not in below:
            below[id(node.parent_ids)] = 1 + max((depth.get(parent, -1) for parent in node.parent_ids), default=-1)
        depth[node.id] = layer = below[id(node.parent_ids)]
        layers += [[]] if layer == len(layers) else []
        layers[layer].append(node)
    names = {node.id: one_line(node.title, 60) for node in run.nodes}
    lines = [f"{one_line(run.name)} {run.run_id[:8]} ({run.status})"]
    for above, nodes in zip([[], *layers], layers, strict=False):
        lines.append("│")
        for node in nodes:
            line = (
                f"{'├─' if len(nodes) > 1 else ''}{MARKS[node.status]} {'· ' * node.depth}{names[node.id]}  {node.kind}"
            )
            if len(node.parent_ids) != len(above) or any(
                depth.get(p) != depth[node.id] - 1 for p in node.parent_ids[:9]
            ):
                more = len(node.parent_ids) - _NAMED_PARENTS
                line += (
                    "  ← " + ", ".join(names[p] for p in node.parent_ids[:_NAMED_PARENTS]) + f" +{more}" * (more > 0)
                )
            verdict = "reused" if node.reused else node.not_reused
            lines.append(f"{line}  ({one_line(verdict, 160)})" if verdict else line)
    return "\n".join(lines)


def as_mermaid(run: RunView) -> str:
    numbers = {node.id: f"n{node.index}" for node in run.nodes}
    lines = ["flowchart TD"]
    for node in run.nodes:
        label = "".join(c if c.isalnum() or c in " -_./" else f"#{ord(c)};" for c in one_line(node.title, 60))
        lines.append(f"  {numbers[node.id]}" + _SHAPES.get(node.kind, '["{}"]').format(f"{MARKS[node.status]} {label}"))
    siblings: dict[str, list[NodeView]] = {}
    for node in run.nodes:
        if node.parent_ids:
            siblings.setdefault(node.same_parents_as or node.id, []).append(node)
    for nodes in siblings.values():
        sources = " & ".join(numbers[parent] for parent in nodes[0].parent_ids)
        lines.append(f"  {sources} --> {' & '.join(numbers[node.id] for node in nodes)}")
    return "\n".join(lines)
