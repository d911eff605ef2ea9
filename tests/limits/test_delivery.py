import contextlib
import functools
import time
from pathlib import Path

import pytest
import trio

import atomic
from atomic import Blocked, ForgeError, workflow
from atomic.forge.finding import Forges
from atomic.system.http_server import serve_on_loopback
from atomic.testing import ScriptedModel
from atomic.values.settings import Settings
from tests.fork.support import make_repository
from tests.limits.support import babble, limit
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


@pytest.fixture
def forge_at(processes, monkeypatch):
    """Opens the client of a forge on this port of the loopback."""
    monkeypatch.setenv("GITHUB_TOKEN", "dummy-token-1234")

    @contextlib.asynccontextmanager
    async def opened(port):
        url = f"http://127.0.0.1:{port}"
        settings = Settings.load(Path.cwd(), {"forge": {"kind": "github", "url": url}})
        async with contextlib.aclosing(Forges(settings, processes, time.time)) as forges:
            yield forges.at(url, "acme/shop")

    return opened


@limit("A forge's reply", "FORGE_REPLY_BYTES")
@pytest.mark.parametrize(
    ("status", "error", "words"), [(200, ForgeError, "is over 64 MiB"), (302, Blocked, "redirects")]
)
async def test_an_endless_reply_of_a_forge_is_not_read_to_its_end(forge_at, status, error, words):
    async def answer(stream):
        await stream.receive_some()
        await babble(stream, b"HTTP/1.1 %d Reply\r\nlocation: /again\r\n\r\n" % status)

    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(functools.partial(trio.serve_tcp, answer, 0, host="127.0.0.1"))
        async with forge_at(listener.socket.getsockname()[1]) as forge:
            with pytest.raises(error, match=words):
                await forge.default_branch()
        nursery.cancel_scope.cancel()


@limit("Pages of its listing", "FORGE_LISTING_PAGES")
async def test_a_listing_without_a_last_page_ends_in_an_error(forge_at, lower):
    async def always_more(exchange):
        await exchange.respond(200, b"[]", {"link": '</more>; rel="next"'})

    lower(3)
    async with serve_on_loopback(always_more) as port, forge_at(port) as forge:
        with pytest.raises(ForgeError, match="more than 3 pages"):
            await forge.comments(1)


async def test_the_diff_of_the_largest_kept_file_fits_in_memory_however_short_its_lines(runtime):
    make_repository()

    @workflow
    async def writes(ctx):
        await ctx.shell("work", "yes | head -c 32M > lines")

    diff = await runtime.diff((await finish(runtime, writes)).run_id)
    assert diff.files[0].added == diff.patch.count("+y\n") == 2**24
