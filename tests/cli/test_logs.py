"""What commands print reaches other processes as it comes."""

import random
import shutil
import subprocess

import pytest

from atomic import workflow
from atomic.system.folders import run_folder
from atomic.values.command_text import COLOUR_CODE, with_colours, without_colours
from tests.cli.support import in_process
from tests.support import eventually, finish, write_workflow

BUILD = r"""
@workflow
async def flow(ctx):
    ctx.log("starting")
    await ctx.shell("build", r"printf '10%%\r\033[32m100%%\033[0m\033[K\n'; cat gate; printf 'no newline'")
    await ctx.shell("test", "echo broken; exit 3", check=False)
"""


def test_another_process_follows_a_command_to_its_last_word(cli, project):
    subprocess.run(["mkfifo", project / "gate"], check=True)
    running = cli.start("run", write_workflow(BUILD), "--key", "k")
    running.stderr.readline()
    following = cli.start("logs", "k", "--follow")
    assert [following.stdout.readline() for _ in range(4)] == [
        "==> log <==\n",
        "starting\n",
        "==> build <==\n",
        "100%\n",
    ]
    (project / "gate").write_text("released\n")
    rest = following.stdout.read()
    assert following.wait() == 0 == running.wait()
    assert rest == "released\nno newline\n==> test <==\nbroken\n"
    assert [piece["text"] for piece in in_process.json("logs", "k", "test")] == ["broken\n"]


async def text_of(runtime, run_id, step=None, **options):
    return "".join(piece.text for piece in await runtime.logs(run_id, step, **options))


async def test_a_secret_that_arrives_in_two_pieces_is_masked_in_the_log(runtime):
    @workflow
    async def flow(ctx):
        command = 'printf "${API_TOKEN:0:9}"; echo between >&2; sleep 0.05; echo "${API_TOKEN:9}"; exec sleep 600'
        await ctx.shell("leak", command, env={"API_TOKEN": "k3y-0f-gr3at-l3ngth"})

    run_id = await runtime.start(flow)

    async def is_masked():
        return await text_of(runtime, run_id) == "between\n[redacted]\n"

    await eventually(is_masked)
    await runtime.cancel(run_id)
    assert await text_of(runtime, run_id, "leak") == "between\n[redacted]\n"


async def test_without_the_log_files_the_output_comes_from_the_journal(runtime):
    @workflow
    async def flow(ctx):
        await ctx.shell("count", "seq 1000")
        await ctx.shell("count", "echo no >&2; exit 1")

    run = await finish(runtime, flow)
    from_files = await runtime.logs(run.run_id, "count", last_bytes=11)
    shutil.rmtree(run_folder(run.run_id), ignore_errors=True)
    assert await runtime.logs(run.run_id, "count", last_bytes=11) == from_files
    assert [(piece.text, piece.skipped) for piece in from_files] == [("999\n1000\n", 3884), ("no\n", 0)]


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("1%\r50%\r100%\r\ndone\r", "100%\ndone"),
        ("\x1b[31m1\r2\x1b[0m", "\x1b[31m2\x1b[0m"),
        ("old\x1b[2K\x1b[1Gnew", "new"),
        ("\x1b]52;c;aGk=\x07a\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\\x1b(B\x1b[?25l\x1b[3", "alink"),
        ("wait |\x08/\x08-", "wait -"),
    ],
)
def test_output_is_shown_as_a_terminal_would_leave_it(printed, shown):
    assert with_colours(printed) == shown


def test_no_carriage_return_or_bell_is_left_in_any_output():
    rng = random.Random(24)
    for _ in range(2000):
        printed = "".join(rng.choices(["\x1b", "[", "]", "31", "m", "\r", "\n", "\x07", "a", ";", "\\"], k=12))
        assert not {"\r", "\x07"} & set(without_colours(printed))
        assert with_colours(printed).count("\n") == printed.count("\n")
        assert COLOUR_CODE.sub("", with_colours(printed)) == without_colours(printed)


def test_each_step_of_a_map_shows_its_key_and_a_failed_command_its_exit_status(cli):
    source = """
        @workflow
        async def flow(ctx):
            await ctx.map(lambda n: ctx.shell("check", f"echo {n}; exit {n}", check=False), [0, 7], key=lambda n: n)
            await ctx.map(lambda n: ctx.tool("count", int, n), [5])
    """
    progress = cli("run", write_workflow(source), "--key", "k").stderr
    assert "✓ check [0]" in progress and "✗ check [7]" in progress and "exit 7" in progress
    nodes = in_process.json("status", "k")["nodes"]
    assert {(node["key"], node["exitCode"]) for node in nodes} == {("0", 0), ("7", 7), (None, None)}
    assert [piece["text"] for piece in in_process.json("logs", "k", "check [7]")] == ["7\n"]
