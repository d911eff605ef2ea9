"""An agent as a graph of a chat model and a `ToolNode`, whose messages are stored as deltas."""

from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.langgraph.steps import invoke, saver
from benchmarks.probe import WARM_UP, Figures, Span, expect, journal_kb, pages, work

results: list[str] = []


def extended(messages: list[BaseMessage], writes: Sequence[list[BaseMessage]]) -> list[BaseMessage]:
    return messages + [message for write in writes for message in write]


class Conversation(TypedDict):
    messages: Annotated[list[BaseMessage], DeltaChannel(extended, snapshot_frequency=1000)]


class Scripted(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *_args: Any, **_options: Any) -> ChatResult:
        index = len(messages) // 2
        calls = [{"name": "fetch", "args": {"index": index}, "id": f"call_{index}"}] if index < len(results) else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))])


def fetch(index: int) -> str:
    """Fetch a page."""
    return results[work(index)]


def agent() -> Any:
    model, graph = Scripted(), StateGraph(Conversation)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([fetch]))
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    return graph.compile(saver())


def converse(graph: Any, turns: int) -> Span:
    results[:] = pages(turns)
    with Span() as span:
        invoke(graph, {"messages": [HumanMessage("Read every page.")]}, turns)
    work.check(turns)
    stored = graph.get_state({"configurable": {"thread_id": str(turns)}}).values["messages"]
    expect([message.content for message in stored if message.type == "tool"], results, "Results stored")
    return span


def turn(size: int) -> Figures:
    converse(graph := agent(), WARM_UP)
    return converse(graph, size).each(size)


def store(size: int) -> Figures:
    converse(graph := agent(), size)
    graph.checkpointer.conn.close()
    return journal_kb()


turn_unrecorded = turn
