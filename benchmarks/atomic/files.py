"""The agent's tools on a large file, and stages, worktrees and forks in a large repository."""

import statistics
import subprocess
import time
from pathlib import Path

import atomic
from atomic import Context, workflow
from atomic.models.protocol import Request
from atomic.testing import ScriptedModel, call
from atomic.testing.model import Step
from benchmarks.atomic.steps import chain, finish
from benchmarks.probe import JOURNAL, WARM_UP, Figures, Span, expect, work

LINE = "value_{:09} = compute(alpha, beta, gamma)\n"
STAGES = 5


@workflow
async def edits(ctx: Context, size: int) -> int:
    return len([await ctx.task(f"edit-{index}", f"Write note-{index}.txt") for index in range(size)])


@workflow
async def apart(ctx: Context, size: int) -> int:
    return len((await ctx.task("edit", "Write apart.txt", worktree=True)).diff or "")


async def tools(kb: int) -> Figures:
    """Each is timed from the model's call to its next request, for each MB of the file."""
    lines = 1000 * kb // len(LINE.format(0))
    path, last = Path("large.py"), f"value_{lines - 1:09}"
    path.write_text("".join(map(LINE.format, range(lines))))
    near = LINE.format(lines // 2).replace("beta", "betta")
    calls = [
        each
        for count in range(3)
        for each in (
            ("grep", call("grep", pattern=last, path=path.name), "gamma"),
            ("read", call("read", path=path.name, offset=lines - 1), last),
            (
                "edit",
                call("edit", path=path.name, oldText=f"value_{count:09}", newText=f"changed_{count}"),
                "is_error=False",
            ),
            ("miss", call("edit", path=path.name, oldText=near, newText="x"), "is_error=True"),
        )
    ]
    asked: list[float] = []

    def script(request: Request) -> Step:
        if asked:
            name, _, wanted = calls[len(asked) - 1]
            expect(wanted in str(request.messages[-1]), True, f"{name} gives {wanted} in {request.messages[-1]}")
        asked.append(time.monotonic())
        return calls[len(asked) - 1][1] if len(asked) <= len(calls) else "done"

    (await atomic.run(edits, {"size": 1}, model=ScriptedModel(script), journal=JOURNAL)).unwrap()
    expect(path.read_text().count("changed"), 3, "Edits made")
    times: dict[str, list[float]] = {}
    for (name, _, _), before, after in zip(calls, asked, asked[1:], strict=False):
        times.setdefault(name, []).append(1e6 * (after - before) / kb)
    return {name: statistics.median(each) for name, each in times.items()}


def make_repository(files: int) -> None:
    """Make the current folder a repository with this many committed files."""
    for index in range(files):
        (folder := Path(f"package{index // 100}")).mkdir(exist_ok=True)
        (folder / f"module{index}.py").write_text(LINE.format(index) * 20)
    time.sleep(1)  # Git reads again any file that is as new as its index.
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", "Begin"]):
        subprocess.run([*git, *words], check=True)


def _write_a_note(request: Request) -> Step:
    name = request.messages[0].text.split()[-1]
    return call("write", path=name, content="A note.\n") if len(request.messages) == 1 else "done"


async def repository(files: int) -> Figures:
    """Milliseconds for each 1,000 files."""
    make_repository(files)
    model = ScriptedModel(_write_a_note)
    async with atomic.open_runtime(journal=Path.home() / JOURNAL, models=[model]) as runtime:
        with Span() as editing:
            run = await finish(runtime, edits, STAGES)
        expect((run.unwrap(), len(list(Path().glob("note-*.txt")))), (STAGES, STAGES), "Stages and their notes")
        with Span() as forking:
            fork = await runtime.wait((await runtime.fork(run.run_id)).run_id)
        expect((fork.unwrap(), len(model.requests)), (STAGES, 2 * STAGES), "Stages, and requests after a fork")
        with Span() as isolating:
            expect((await finish(runtime, apart, 1)).unwrap() > 0, True, "The worktree has a diff")
    spans = {"stage": editing.seconds / STAGES, "fork": forking.seconds, "worktree": isolating.seconds}
    return {name: 1e6 * seconds / files for name, seconds in spans.items()}


async def fork(size: int) -> Figures:
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        for steps in (WARM_UP, size):
            run = await finish(runtime, chain, steps)
            with Span() as span:
                forked = await runtime.wait((await runtime.fork(run.run_id)).run_id)
    expect((forked.unwrap(), work.done), (run.unwrap(), []), "The fork's result, and steps that ran again")
    return span.each(size)
