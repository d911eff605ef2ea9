"""Plain steps. The caller's own thread does the work, which is Unhinged's fastest way."""

import functools

from unhinged import TaskContext, Unhinged

from benchmarks.probe import JOURNAL, STEPS_IN_A_RUN, WARM_UP, Figures, Span, expect, work


def chain(size: int, ctx: TaskContext) -> int:
    return sum([ctx.step("step", functools.partial(work, index)) for index in range(size)])


def opened() -> Unhinged:
    app = Unhinged(JOURNAL, fullfsync=True)
    app.register_task("chain")(chain)
    return app


def finish(app: Unhinged, size: int, runs: int = 1) -> list[dict[str, str]]:
    tasks = [app.spawn("chain", size) for _ in range(runs)]
    app.work_batch(batch_size=runs)
    return tasks


def check(app: Unhinged, tasks: list[dict[str, str]], size: int) -> None:
    work.check(size, len(tasks))
    for task in tasks:
        expect(app.fetch_task_result(task["task_id"]).result, sum(range(size)), "The result")
        stored = app.engine.get_task_checkpoint_states(app.queue_name, task["task_id"], task["run_id"])
        expect(len(stored), size, "Steps stored")


def timed(size: int, runs: int) -> Figures:
    app = opened()
    finish(app, WARM_UP)
    with Span() as span:
        tasks = finish(app, size, runs)
    check(app, tasks, size)
    return span.each(size * runs)


def seq(size: int) -> Figures:
    return timed(size, 1)


def many(size: int) -> Figures:
    return timed(STEPS_IN_A_RUN, size)


def cold(size: int) -> Figures:
    app = opened()
    check(app, finish(app, size), size)
    return {}


seq_sync, many_sync = seq, many
