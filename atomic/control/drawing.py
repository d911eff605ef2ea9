"""A run's graph as text, or for Mermaid."""

from collections.abc import Mapping, Sequence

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
    steps = {node.id: node for node in (*run.nodes, *run.upcoming)}
    layers, _ = layers_of_steps({node.id: node.parent_ids for node in steps.values()})
    titles = {node.id: one_line(node.title, 60) for node in steps.values()}
    lines = [f"{one_line(run.title or run.name)} {run.run_id[:8]} ({run.status})"]
    above: set[str] = set()
    for layer in layers:
        lines.append("│")
        branch = "├─" if len(layer) > 1 else ""
        for node in map(steps.__getitem__, layer):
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
        above = set(layer)
    return "\n".join(lines)


def layers_of_steps(parents: Mapping[str, Sequence[str]]) -> tuple[list[list[str]], dict[str, tuple[str, ...]]]:
    """Return the steps of each layer, and for each step, those of its parents that come before it."""
    layers: list[list[str]] = []
    layer_of: dict[str, int] = {}
    earlier_parents: dict[str, tuple[str, ...]] = {}
    first_sibling: dict[int, str] = {}  # Siblings share one sequence, which may be long, so it is read once.
    for step, given in parents.items():
        sibling = first_sibling.setdefault(id(given), step)
        if sibling == step:
            earlier_parents[step] = tuple(parent for parent in given if parent in layer_of)
            layer_of[step] = 1 + max((layer_of[parent] for parent in earlier_parents[step]), default=-1)
        else:
            earlier_parents[step] = earlier_parents[sibling]
            layer_of[step] = layer_of[sibling]
        if layer_of[step] == len(layers):
            layers.append([])
        layers[layer_of[step]].append(step)
    return layers, earlier_parents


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
