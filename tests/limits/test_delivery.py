import atomic
from atomic import workflow
from atomic.testing import ScriptedModel
from tests.fork.support import make_repository
from tests.limits.support import limit
from tests.support import finish


@workflow
async def delivers(ctx, command: str, review: bool = False):
    await ctx.shell("work", command)
    return await (ctx.ui.review("Ship it?") if review else ctx.git.commit("Work"))


@limit("One run of a [`check`]", "CHECK_SECONDS")
async def test_a_check_that_hangs_is_stopped_and_fails(lower):
    @workflow
    async def hangs(ctx):
        await ctx.task("work", "Go.", check="sleep 600", rounds=1)

    lower(0.05)
    run = await atomic.run(hangs, models=[ScriptedModel(["Done."])])
    assert run.error.code == "check_failed" and "had not finished" in run.error.message


@limit("Files in one `ctx.git.commit`", "COMMIT_FILES")
async def test_very_many_files_are_refused_by_their_folders(runtime, lower):
    make_repository()
    lower(3)
    run = await finish(runtime, delivers, {"command": "mkdir out; touch one out/a out/b out/c"})
    assert "out/ has 3 files of the 4 that changed, and the limit is 3" in run.error.message


@limit("A new file in a commit", "COMMIT_FILE_BYTES")
async def test_a_very_large_file_is_refused(runtime):
    make_repository()
    assert (
        "large is over 10 MiB" in (await finish(runtime, delivers, {"command": "truncate -s 11M large"})).error.message
    )


@limit("The patch of a review", "REVIEW_DIFF_BYTES")
async def test_a_file_that_does_not_fit_in_a_review_is_only_named(runtime, lower):
    make_repository()
    lower(1000)
    run = await finish(runtime, delivers, {"command": "seq 1000 > long; echo 1 > short", "review": True})
    assert [(file.form, len(file.hunks)) for file in (await runtime.review(run.run_id)).files] == [
        ("too_large", 0),
        ("text", 1),
    ]


async def test_a_file_past_that_limit_is_never_printed_for_the_review(runtime):
    make_repository()
    run = await finish(runtime, delivers, {"command": "yes | head -n 3000000 > long", "review": True})
    assert [(file.form, file.added) for file in (await runtime.review(run.run_id)).files] == [("too_large", 3_000_000)]
