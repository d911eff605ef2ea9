"""Every workload, with its sizes and its targets."""

from typing import Any

from benchmarks.workload import Row, Workload

EVERY = ("dbos", "langgraph", "temporal")
AGENTS = ("dbos", "langgraph")


def contest(name: str, target: str, size: int, *rows: Row, **options: Any) -> Workload:
    defaults = {"group": "peers", "peers": EVERY, "rounds": 5, "charted": True}
    return Workload(name, target=target, sizes=(size,), rows=rows, **defaults | options)


BESIDE_PEERS = [
    contest("seq", "steps:seq", 1000, Row("rate", "1,000 steps in a row", "steps/s", 2)),
    contest("fan", "steps:fan", 1000, Row("rate", "1,000 parallel steps", "steps/s", 5)),
    contest("many", "steps:many", 200, Row("rate", "200 runs of 10 steps", "steps/s", 10), rounds=3),
    contest(
        "replay",
        "steps:replay",
        2000,
        Row("rate", "Replay of 2,000 steps", "steps/s", 10),
        first="steps:crash",
        prepares_itself=("langgraph",),
        rounds=3,
    ),
    contest("cold", "steps:cold", 1, Row("process_ms", "A whole process for one step", "ms", 2), first="steps:cold"),
    contest(
        "recover", "steps:resume", 100, Row("new_work_ms", "New work after a kill", "ms", 2), first="steps:crash"
    ),
    contest("turn", "turns:turn", 100, Row("cpu_ms", "CPU for an agent's turn", "ms", 3), peers=AGENTS, rounds=3),
    contest("store", "turns:store", 100, Row("kb", "Journal after 100 turns", "KB", 2), peers=AGENTS, rounds=1),
    contest(
        "parked",
        "waiting:parked",
        1000,
        Row("kb", "Memory for a waiting run", "KB", 2),
        Row("idle", "CPU while 1,000 runs wait", "%"),
        rounds=2,
    ),
]

WORKLOADS = {each.name: each for each in BESIDE_PEERS}
