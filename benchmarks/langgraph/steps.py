import operator
import sqlite3
import time
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from benchmarks.probe import JOURNAL, STEPS_IN_A_RUN, WARM_UP, Figures, Span, expect, work


class Chain(TypedDict):
    size: int
    index: int
    total: int


class Spread(TypedDict):
    size: int
    total: Annotated[int, operator.add]


def saver() -> SqliteSaver:
    """It turns WAL on by itself."""
    connection = sqlite3.connect(JOURNAL, check_same_thread=False)
    connection.execute("pragma synchronous = full")
    connection.execute("pragma fullfsync = on")
    return SqliteSaver(connection)


def invoke(graph: Any, given: object, thread: object) -> Any:
    config = {"configurable": {"thread_id": str(thread)}, "recursion_limit": 1 << 30}
    return graph.invoke(given, config, durability="sync")


def chain() -> Any:
    graph = StateGraph(Chain)
    graph.add_node("step", lambda state: {"index": state["index"] + 1, "total": state["total"] + work(state["index"])})
    graph.add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state["index"] < state["size"] else END)
    return graph.compile(saver())


def finish(graph: Any, size: int, thread: object) -> int:
    return invoke(graph, {"size": size, "index": 0, "total": 0}, thread)["total"]


def check(graph: Any, totals: dict[Any, int], size: int) -> None:
    work.check(size, len(totals))
    query = "select count(*) from writes where thread_id = ? and channel = 'total'"
    for thread, total in totals.items():
        expect(total, sum(range(size)), "The result")
        [(stored,)] = graph.checkpointer.conn.execute(query, [str(thread)])
        expect(stored - 1, size, "Steps stored")  # The input is one more.


def one_run(graph: Any, size: int) -> Figures:
    finish(graph, WARM_UP, "warm")
    with Span() as span:
        total = finish(graph, size, "timed")
    check(graph, {"timed": total}, size)
    return span.each(size)


def seq(size: int) -> Figures:
    return one_run(chain(), size)


def fan(size: int) -> Figures:
    graph = StateGraph(Spread)
    graph.add_node("step", lambda index: {"total": work(index)})
    graph.add_conditional_edges(START, lambda state: [Send("step", index) for index in range(state["size"])])
    return one_run(graph.compile(saver()), size)


def many(size: int) -> Figures:
    """One after another, which is faster than threads."""
    finish(graph := chain(), WARM_UP, "warm")
    with Span() as span:
        totals = {thread: finish(graph, STEPS_IN_A_RUN, thread) for thread in range(size)}
    check(graph, totals, STEPS_IN_A_RUN)
    return span.each(size * STEPS_IN_A_RUN)


def cold(size: int) -> Figures:
    expect(finish(chain(), size, time.time()), sum(range(size)), "The result")
    work.check(size)
    return {}


def crash(size: int) -> Figures:
    work.fatal = size
    finish(chain(), size + 1, "killed")
    return {}


def resume(size: int) -> Figures:
    graph, since = chain(), time.monotonic()
    return work.resumed(size, invoke(graph, None, "killed")["total"], since)


def replay(size: int) -> Figures:
    """Only the functional API replays. It does not sync each step, so it is stopped by an interrupt and not a kill."""
    from langgraph.func import entrypoint, task

    @task
    def step(index: int) -> int:
        return work(index)

    @entrypoint(checkpointer=saver())
    def stopped(size: int) -> int:
        total = sum([step(index).result() for index in range(size)])
        interrupt("Go on?")
        return total + step(size).result()

    invoke(stopped, size, "stopped")
    work.done, work.first_at, since = [], 0.0, time.monotonic()
    return work.resumed(size, invoke(stopped, Command(resume=True), "stopped"), since)


seq_sync, many_sync = seq, many
