import contextlib
import functools
import io
import itertools
import json
import sys
import tracemalloc

import pytest
import trio

import atomic
from atomic import workflow
from atomic.actors.journal_writer import read_state
from atomic.journal.codec import Codec
from atomic.journal.contents import read_contents
from atomic.testing import ScriptedModel, call
from atomic.values import limits
from atomic.values.errors import NotStorable
from atomic.values.setting_keys import KEYS
from tests.limits.support import MiB, after, limit
from tests.support import finish
from tests.system.support import make_repository

LARGE = {
    "text": lambda: "x" * 257 * MiB,
    "many texts": lambda: [str(number).ljust(MiB) for number in range(257)],
    "a few texts in a record": lambda: {"parts": tuple(str(number).ljust(65 * MiB) for number in range(4))},
    "one text many times": lambda: ["x" * MiB] * 100_000,
    "one row many times": lambda: {"grid": [[0] * 100_000] * 100_000},
}


async def refusal(runtime, attempt):
    """The error that a workflow catches before it goes on."""

    @workflow
    async def trying(ctx):
        try:
            await attempt(ctx)
        except Exception as error:
            return await ctx.tool("next", str, f"{type(error).__name__}: {error}")

    return (await finish(runtime, trying)).unwrap()


@limit("A result, an argument", "VALUE_BYTES")
@pytest.mark.parametrize("kind", LARGE)
async def test_a_large_result_is_refused_without_a_copy(runtime, kind):
    assert "256 MiB" in await refusal(runtime, lambda ctx: ctx.tool("large", LARGE[kind]))


async def test_a_large_argument_prompt_or_input_is_refused_too(runtime):
    @workflow
    async def taking(ctx, parts: list[str]): ...

    parts = LARGE["one text many times"]()
    assert "256 MiB" in await refusal(runtime, lambda ctx: ctx.tool("large", len, parts))
    assert "256 MiB" in await refusal(runtime, lambda ctx: ctx.task("large", "Read.", previous=parts))
    assert "256 MiB" in await refusal(runtime, lambda ctx: ctx.task("large", LARGE["text"]()))
    with pytest.raises(atomic.AtomicError, match="256 MiB"):
        await runtime.start(taking, {"parts": parts})


@limit("Digits", sys.int_info.default_max_str_digits)
async def test_a_long_integer_is_refused(runtime):
    assert "4300 digits" in await refusal(runtime, lambda ctx: ctx.tool("digits", lambda: 10**5000))


@limit("Nesting", "VALUE_DEPTH")
@pytest.mark.parametrize("width", [0, 20])
async def test_a_value_may_be_exactly_as_deep_as_the_limit(runtime, width):
    value = [json.loads("[" + '{"a": [' * 99 + "1" + "]}" * 99 + "]"), *range(width)]
    assert Codec().encode(value) == value
    with pytest.raises(NotStorable, match="200 deep"):
        Codec().encode([value, *range(width)])
    deep = functools.reduce(lambda inner, _: [inner], range(10_000), [])
    assert "deep" in await refusal(runtime, lambda ctx: ctx.tool("deep", lambda: [deep, *range(width)]))


@limit("A step's name", "STEP_NAME_CHARACTERS")
async def test_a_long_name_is_refused(runtime):
    assert "4,096 characters" in await refusal(runtime, lambda ctx: ctx.tool("n" * MiB, int))


@limit("Items of one", "MAP_ITEMS")
async def test_an_endless_map_is_refused(runtime):
    assert "1,000,000 items" in await refusal(runtime, lambda ctx: ctx.map(ctx.sleep, itertools.count()))


@limit("Nested workflows", KEYS["workflows.maxDepth"].default)
async def test_endless_nesting_is_refused(runtime):
    @workflow
    async def endless(ctx):
        await ctx.workflow(endless)

    assert "maxDepth" in await refusal(runtime, lambda ctx: ctx.workflow(endless))


@limit("Each output", "SHELL_OUTPUT_BYTES")
@pytest.mark.parametrize("command", ["yes", "yes >&2"])
async def test_endless_output_fails_a_shell_step(runtime, command):
    assert "64 MiB" in await refusal(runtime, lambda ctx: ctx.shell("yes", command))


@limit("An error's text", "ERROR_TEXT_CHARACTERS")
@limit("Log lines", "LOG_LINES_SHOWN")
async def test_a_status_has_the_latest_log_lines_and_the_end_of_a_long_text(runtime):
    @workflow
    async def wordy(ctx):
        for number in range(99):
            ctx.log(str(number))
        ctx.log(text := "x" * 10 * MiB + " the end")
        raise ValueError(text)

    run = await finish(runtime, wordy)
    assert run.logs[:-1] == tuple(map(str, range(50, 99)))
    assert all(text.endswith("the end") and len(text) < 16_500 for text in (run.logs[-1], run.error.message))


@limit("The wait before", "RETRY_WAIT_SECONDS")
def test_the_wait_before_a_retry_stops_doubling(atomic_harness, effects):
    async def fail():
        effects.append(trio.current_time())
        raise ValueError

    @workflow
    async def stubborn(ctx):
        await ctx.tool("fail", fail, retries=4, backoff=100)

    atomic_harness.run(stubborn)
    assert [round(b - a, -2) for a, b in itertools.pairwise(effects)] == [100, 200, 300, 300]


@limit("A worktree's diff", "WORKTREE_DIFF_BYTES")
async def test_a_long_diff_is_cut_and_says_so(project):
    @workflow
    async def isolated(ctx):
        return (await ctx.task("edit", "Go.", worktree=True)).diff

    make_repository(project)
    model = ScriptedModel([call("bash", command="seq 500000 > big"), "Done."])
    diff = (await atomic.run(isolated, models=[model])).unwrap()
    assert 255 * 1024 < len(diff) < 257 * 1024 and "atomic diff" in diff.splitlines()[-1]


async def changed_by(runtime, command):
    @workflow
    async def making(ctx):
        await ctx.shell("make", command)

    run = await finish(runtime, making)
    assert run.status == "completed"
    return run, read_state(runtime.host.store, run.run_id).files.changes


@limit("A changed file whose", "STORED_FILE_BYTES")
async def test_a_larger_file_is_recorded_by_its_hash_and_is_copied_nowhere(runtime, project, home, journal):
    make_repository(project)
    run, _ = await changed_by(runtime, "truncate -s 33M large")
    assert [file.path for file in (await runtime.diff(run.run_id)).files] == ["large"]
    folders = (home, project / ".git", journal.parent)
    assert sum(file.lstat().st_size for folder in folders for file in folder.rglob("*")) < 2 * MiB


@limit("What one checkpoint copies", "CHECKPOINT_BYTES")
async def test_a_checkpoint_copies_only_so_much(runtime, project, lower):
    make_repository(project)
    lower(10)
    _, (event,) = await changed_by(runtime, "echo first > a; echo other > b")
    ids = [edit.after.content for edit in event.change.files.values()]
    assert (len(ids), len(read_contents(runtime.host.store, ids))) == (2, 1)


async def test_an_export_and_an_import_hold_only_a_few_of_a_run_s_files_at_a_time(runtime, project, monkeypatch):
    make_repository(project)
    monkeypatch.setattr(limits, "STORED_FILE_BYTES", 200_000)
    run, _ = await changed_by(runtime, "for n in {1..40}; do truncate -s 100K $n; echo $n >> $n; done")
    file = io.BytesIO()
    async with atomic.open_runtime(journal=":memory:") as other:
        tracemalloc.start()
        try:
            await runtime.export_runs(lambda: contextlib.nullcontext(file))
            assert other.import_runs(io.BytesIO(file.getvalue())).done == 1
            assert tracemalloc.get_traced_memory()[1] < 2 * MiB
        finally:
            tracemalloc.stop()
        assert [each.form for each in (await other.diff(run.run_id)).files] == ["binary"] * 40


@limit("Files that git neither", "UNTRACKED_FILES")
async def test_a_run_says_that_there_are_too_many_untracked_files(runtime, project, lower):
    make_repository(project)
    lower(10)
    run, changes = await changed_by(runtime, "touch {1..20}")
    assert changes == [] and ".gitignore" in "".join(run.warnings)


@limit("Entries that a checkpoint lists", "LISTED_FILES")
async def test_outside_git_a_folder_with_too_many_entries_is_one_name(runtime, lower):
    lower(10)
    _, (event,) = await changed_by(runtime, "mkdir out; touch top out/{1..50}")
    assert event.change.appeared == ("out/", "top")


@limit("Steps of a dry run", "DRY_RUN_STEPS")
async def test_a_dry_run_of_many_steps_is_cut_short(runtime, lower):
    @workflow
    async def wide(ctx):
        await ctx.map(ctx.sleep, range(100_000))

    lower(40)
    run = await runtime.rehearse(wide)
    assert run.status == "skipped" and len(run.nodes) <= 40


@limit("Rounds", "DRY_RUN_ROUNDS")
async def test_a_dry_run_of_an_endless_loop_is_cut_short(runtime):
    @workflow
    async def endless(ctx):
        while True:
            await ctx.task("again", "Go.")

    run = await runtime.rehearse(endless)
    assert (run.status, len(run.nodes)) == ("skipped", 50)


@limit("A dry run's time", "DRY_RUN_SECONDS")
async def test_a_dry_run_that_hangs_is_cut_short(mock_clock, runtime, effects):
    @workflow
    async def hanging(ctx):
        effects.append("begun")
        await trio.sleep_forever()

    run = await after(60, mock_clock, lambda: effects, runtime.rehearse(hanging))
    assert run.status == "skipped" and "60 seconds" in run.reason
