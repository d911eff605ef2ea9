import time
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from benchmarks.langgraph.steps import invoke, saver
from benchmarks.probe import WARM_UP, Figures, Span, expect, resident_kb


class Gated(TypedDict):
    answer: bool


def parked(size: int) -> Figures:
    def park(threads: range) -> None:
        for thread in threads:
            expect("__interrupt__" in invoke(graph, {"answer": False}, thread), True, "The run waits")

    builder = StateGraph(Gated)
    builder.add_node("gate", lambda _state: {"answer": interrupt("Go on?")})
    graph = builder.add_edge(START, "gate").compile(saver())
    park(range(-WARM_UP, 0))
    before = resident_kb()
    park(range(size))
    grown = resident_kb() - before
    with Span() as idle:
        time.sleep(1)
    expect(invoke(graph, Command(resume=True), size - 1), {"answer": True}, "The answer")
    return {"kb": grown / size, "idle": 100 * idle.cpu / idle.seconds}


unloaded = parked  # It keeps no waiting run loaded.
