"""Features other than plain steps, each run and read back through every way in."""

import functools
from collections.abc import Callable, Iterable

import atomic
from atomic.values.records import dump, to_json
from benchmarks.atomic.entrances import Job, opened
from benchmarks.probe import JOURNAL, WAYS, Figures, Span, expect

JOBS: dict[str, Callable[[int], Job]] = {
    "conversation": lambda size: Job("conversation", size, f"end-of-page-{size - 1}", "transcript", "reader"),
    "stages": lambda size: Job("stages", size, f"stage-{size - 1}"),
    "gates": lambda size: Job("gates", size, f"Question {size - 1}?", questions=size),
    "maps": lambda size: Job("maps", size, f"fix-{size - 1}"),
    "output": lambda size: Job("output", size, "end-of-output", "stage", "build"),
    "children": lambda size: Job("children", size, f"inner-{size - 1}"),
}


async def through_each(feature: str, size: int, ways: Iterable[str] = WAYS) -> Figures:
    """Milliseconds for each unit of the size."""
    job, figures = JOBS[feature](size), {}
    for way in ways:
        async with opened(way) as entrance:
            if way in ("python", "websocket"):
                await entrance.finish(JOBS[feature](1), f"warm-{way}")
            with Span() as span:
                await entrance.finish(job, way)
                reply = await entrance.read(job, way)
        expect(job.last.encode() in dump(to_json(reply)), True, f"Reading through {way} shows the end of the work")
        async with atomic.open_runtime(journal=JOURNAL) as runtime:
            result = (await runtime.get_run(way)).unwrap()
        expect(result["kb"] if feature == "output" else result, size, f"The result through {way}")
        figures[way] = span.each(size)["ms"]
    return figures


def __getattr__(feature: str) -> Callable[[int], object]:
    """Each of `JOBS` is a workload's target."""
    if feature not in JOBS:
        raise AttributeError(feature)
    return functools.partial(through_each, feature)
