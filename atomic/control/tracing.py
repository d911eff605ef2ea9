"""OpenTelemetry spans, in its GenAI conventions. They hold names, times and usage, and never a prompt or a result."""

import functools

from opentelemetry import trace
from opentelemetry.context import Context

from atomic.actors.core import Overrun
from atomic.agent.events import MessageAdded, ToolEnd, ToolStart, TurnStart
from atomic.control.host import Host, Hosted
from atomic.control.lifecycle import LifecycleEvent
from atomic.journal.state import Node, RunState
from atomic.system.telemetry import names_a_collector
from atomic.values.messages import AssistantMessage
from atomic.values.usage import Usage

_OPERATIONS = {
    "run": ("invoke_workflow", "gen_ai.workflow.name"),
    "workflow": ("invoke_workflow", "gen_ai.workflow.name"),
    "stage": ("invoke_agent", "gen_ai.agent.name"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "request": ("chat", "gen_ai.request.model"),
}


def _set_usage(span: trace.Span, usage: Usage) -> None:
    """Record usage on a span. The conventions count cached tokens as input too."""
    span.set_attributes(
        {
            "gen_ai.usage.input_tokens": usage.input + usage.cache_read + usage.cache_write,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
            "atomic.cost": usage.cost,
        }
    )


def _end(span: trace.Span, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end()


class Tracer:
    """Makes one trace for each time that this process takes a run up."""

    def __init__(self, host: Host, provider: trace.TracerProvider, outer: Context | None = None) -> None:
        self._host = host
        self._tracer = provider.get_tracer("atomic")
        self._outer = outer
        """What each run's span lies under. With `None`, that is the program's current span."""
        self._open: dict[str, dict[object, trace.Span]] = {}
        """Each run's open spans. The key of its own is `None`, of a step's the index, of a model request's
        `(stage, None)`, and of a tool call's `(stage, call_id)`.
        """

    @classmethod
    def if_configured(cls, host: Host) -> "Tracer | None":
        """Return a tracer if the program has set a tracer provider, or else if the environment names a collector."""
        provider = trace.get_tracer_provider()
        if not isinstance(provider, trace.ProxyTracerProvider):
            return cls(host, provider)
        if not names_a_collector():
            return None
        from atomic.control.trace_export import exporting_provider, inherited_context

        return cls(host, exporting_provider(), inherited_context())

    def _start(self, kind: str, name: str, parent: trace.Span | None) -> trace.Span:
        context = trace.set_span_in_context(parent) if parent else self._outer
        if kind not in _OPERATIONS:
            return self._tracer.start_span(f"{kind} {name}", context)
        operation, attribute = _OPERATIONS[kind]
        role = trace.SpanKind.CLIENT if kind == "request" else trace.SpanKind.INTERNAL
        attributes = {"gen_ai.operation.name": operation, attribute: name}
        return self._tracer.start_span(f"{operation} {name}", context, role, attributes)

    def record(self, state: RunState, event: LifecycleEvent) -> None:
        """Start or end the span of the step that an event concerns, and the run's own at its first event."""
        hosted = self._host.runs.value.get(state.run_id)
        if not hosted:
            return
        if state.run_id not in self._open:
            root = self._start("run", event.name, None)
            self._open[state.run_id] = {None: root}
            root.set_attribute("atomic.run.id", state.run_id)
            self._host.supervisor.start(functools.partial(self._follow_agents, hosted))
        spans = self._open[state.run_id]
        if event.node_index is None:
            return
        node = state.nodes[event.node_index]
        if event.status in ("running", "waiting"):
            self._span_of(state, node)
        elif node.index in spans:
            span = spans.pop(node.index)
            if event.target == "stage":
                _set_usage(span, node.usage)
            _end(span, node.error.code if node.error else None)

    def _span_of(self, state: RunState, node: Node) -> trace.Span:
        spans = self._open[state.run_id]
        if node.index not in spans:
            outer = next((each for each in state.enclosing(node) if each.start.kind in _OPERATIONS), None)
            parent = self._span_of(state, outer) if outer else spans[None]
            spans[node.index] = self._start(node.start.kind, node.start.name, parent)
        return spans[node.index]

    async def _follow_agents(self, hosted: Hosted) -> None:
        """Make spans for the model requests and tool calls of the run's agents, until it stops."""
        state = hosted.log.state
        spans = self._open.get(state.run_id, {})
        with hosted.feed.subscribe(1 << 16) as feed:
            async for item in feed:
                if isinstance(item, Overrun) or item[0] not in spans:
                    continue
                stage, event = item
                match event:
                    case TurnStart(model):
                        provider, _, name = model.partition("/")
                        spans[stage, None] = self._start("request", name, spans[stage])
                        spans[stage, None].set_attribute("gen_ai.provider.name", provider)
                    case MessageAdded(AssistantMessage(usage=usage)) if (stage, None) in spans:
                        _set_usage(spans[stage, None], usage)
                        spans.pop((stage, None)).end()
                    case ToolStart(call_id, name):
                        spans[stage, call_id] = self._start("tool", name, spans[stage])
                    case ToolEnd(result) if (stage, result.call_id) in spans:
                        _end(spans.pop((stage, result.call_id)), "tool_error" if result.is_error else None)

    def end(self, state: RunState) -> None:
        """End the spans of a run that this process has let go."""
        spans = self._open.pop(state.run_id, {})
        root = spans.pop(None, None)
        if root:
            while spans:
                spans.popitem()[1].end()
            root.set_attribute("atomic.run.status", state.status)
            _set_usage(root, state.usage)
            _end(root, state.last.error.code if state.last.error else None)
