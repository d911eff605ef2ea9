"""One long run, made and read through Python, the command line and the websocket."""

import atomic
from benchmarks.atomic import steps
from benchmarks.atomic.outside import served_runtime, timed, timed_json
from benchmarks.probe import JOURNAL, WARM_UP, Figures, Span, expect

FLOW = f"{steps.__file__}:chain"


async def command_line(size: int) -> Figures:
    """Milliseconds for each step, with the process's start."""
    timed("run", FLOW, "size=1")
    made, run = timed_json("run", FLOW, f"size={size}", "--key", "long")
    expect((run["result"], len(run["nodes"])), (sum(range(size)), size), "The result and the steps")
    times = {"run": made}
    for name, words in {"status": ["status", "long", "--json"], "graph": ["graph", "long"]}.items():
        times[name], output = timed(*words)
        expect(output.count("step") >= size, True, f"{name} shows every step")
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        with Span() as span:
            expect(len((await runtime.get_run("long")).nodes), size, "Steps read")
    return {name: elapsed / size for name, elapsed in times.items()} | {"get_run": span.each(size)["ms"]}


async def websocket(size: int) -> Figures:
    async with served_runtime() as runtime:
        for count in (WARM_UP, size):
            with Span() as running:
                run = await runtime.wait((await runtime.run(FLOW, {"size": count})).run_id)
        with Span() as reading:
            read = await runtime.status(run.run_id)
    expect((run.result, len(read.nodes)), (sum(range(size)), size), "The result and the steps")
    return {"run": running.each(size)["ms"], "status": reading.each(size)["ms"]}
