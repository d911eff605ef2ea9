"""A run's graph as text, or for Mermaid."""

from collections.abc import Sequence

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
    """Draw a run's steps in layers. A step names its parents unless they are the whole layer above it."""
    steps = (*run.nodes, *run.upcoming)
    layers = _layers(steps)
    titles = {node.id: one_line(node.title, 60) for node in steps}
    lines = [f"{one_line(run.title or run.name)} {run.run_id[:8]} ({run.status})"]
    above: set[str] = set()
    for layer in layers:
        lines.append("│")
        branch = "├─" if len(layer) > 1 else ""
        for node in layer:
            line = f"{branch}{MARKS[node.mark]} {'· ' * node.depth}{titles[node.id]}  {node.kind}"
            # Only the first few are compared, since each node of a wide layer may have thousands of parents.
            if len(node.parent_ids) != len(above) or not above.issuperset(node.parent_ids[:9]):
                line += "  ← " + ", ".join(titles[parent] for parent in node.parent_ids[:_NAMED_PARENTS])
                if len(node.parent_ids) > _NAMED_PARENTS:
                    line += f" +{len(node.parent_ids) - _NAMED_PARENTS}"
            verdict = "reused" if node.reused else node.not_reused
            if verdict:
                line += f"  ({one_line(verdict, 160)})"
            lines.append(line)
        above = {node.id for node in layer}
    return "\n".join(lines)


def _layers(steps: Sequence[NodeView]) -> list[list[NodeView]]:
    """Group the nodes so that each lies one layer below its lowest parent."""
    layers: list[list[NodeView]] = []
    layer_of: dict[str, int] = {}
    layer_below: dict[int, int] = {}  # By the identity of a tuple of parents, which siblings share.
    for node in steps:
        parents = node.parent_ids
        if id(parents) not in layer_below:
            layer_below[id(parents)] = 1 + max((layer_of.get(parent, -1) for parent in parents), default=-1)
        layer = layer_of[node.id] = layer_below[id(parents)]
        if layer == len(layers):
            layers.append([])
        layers[layer].append(node)
    return layers


def _escape_for_mermaid(text: str) -> str:
    return "".join(each if each.isalnum() or each in " -_./" else f"#{ord(each)};" for each in text)


def as_mermaid(run: RunView) -> str:
    """Draw a run's steps as a Mermaid flowchart."""
    steps = (*run.nodes, *run.upcoming)
    numbers = {node.id: f"n{node.index}" for node in steps}
    lines = ["flowchart TD"]
    for node in steps:
        label = f"{MARKS[node.mark]} {_escape_for_mermaid(one_line(node.title, 60))}"
        shape = _SHAPES.get(node.kind, '["{}"]')
        lines.append(f"  {numbers[node.id]}{shape.format(label)}")
    siblings: dict[str, list[NodeView]] = {}
    for node in steps:
        if node.parent_ids:
            siblings.setdefault(node.same_parents_as or node.id, []).append(node)
    for nodes in siblings.values():
        sources = " & ".join(numbers[parent] for parent in nodes[0].parent_ids)
        lines.append(f"  {sources} --> {' & '.join(numbers[node.id] for node in nodes)}")
    return "\n".join(lines)
