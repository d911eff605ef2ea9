"""What a plan adds to its run's view. Unlike a workflow in Python, it says beforehand which steps there will be."""

from atomic.authoring.plans.reading import parse
from atomic.authoring.plans.reports import attempts_by_output
from atomic.control.node_views import NodeView
from atomic.journal.plan_events import PlanState
from atomic.journal.state import RunState
from atomic.values.usage import NO_USAGE


def plan_title(plan: PlanState) -> str:
    """Return the title of the plan's latest revision."""
    return parse(plan.definitions[-1]).title


def upcoming_nodes(state: RunState, recorded: PlanState) -> tuple[NodeView, ...]:
    """Return a view of each node that has no stage yet, after the nodes that it waits for."""
    plan = parse(recorded.definitions[-1])
    ids = {output: state.node_id(stage) for output, stage in attempts_by_output(state).items()}
    previous = [state.node_id(node) for node in state.nodes if node.start.kind == "stage"][-1:]
    upcoming: list[NodeView] = []
    for node in plan.nodes:
        if node.output in ids:
            continue
        ids[node.output] = f"planned:{node.output}"
        parents = [ids[name] for name in node.inputs if name in ids] if plan.parallel else previous
        view = NodeView(
            id=ids[node.output],
            kind="planned",
            name=node.title,
            status="pending",
            parent_ids=tuple(parents),
            index=len(state.nodes) + len(upcoming),
            attempts=0,
            started_at=state.updated_at,
            ended_at=None,
            idle=0,
            model=node.model,
            usage=NO_USAGE,
            error=None,
            phase=node.phase,
        )
        upcoming.append(view)
        previous = [view.id]
    return tuple(upcoming)
