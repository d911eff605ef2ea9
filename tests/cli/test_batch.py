import csv
import json
import signal
from pathlib import Path

import pytest

from atomic.batch.runner import BatchResult
from atomic.cli.batch import progress_line
from atomic.values.usage import Usage
from tests.support import file_effects, until, write_workflow


@pytest.fixture(autouse=True)
def flow():
    write_workflow("""
        async def work(word):
            print("noise", flush=True)
            effect(word)
            assert word != "bad", "It is bad."
            while word == "slow" and not os.path.exists("go"):
                await trio.sleep(0.01)

        @workflow
        async def echo(ctx, word: str):
            await ctx.tool("work", work, word)
            if word == "ask":
                await ctx.ui.confirm("Go?")
            return {"word": word, "minus": -1}
    """)


def rows(*words):
    Path("rows.jsonl").write_text("".join(json.dumps({"word": word}) + "\n" for word in words))
    return "batch", "flow.py", "rows.jsonl"


def printed(text):
    return [(run["row"], run["status"]) for run in map(json.loads, text.splitlines())]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_after_a_kill_the_same_command_continues_and_repeats_no_finished_row(cli, stop):
    command = (*rows("a", "slow", "b"), "--concurrency", 1)
    first = cli.start(*command)
    until(lambda: "slow" in file_effects())
    first.send_signal(stop)
    assert first.wait() == (3 if stop == signal.SIGINT else -stop)
    Path("go").touch()
    assert printed(cli(*command).stdout) == [(1, "completed"), (2, "completed"), (3, "completed")]
    assert file_effects() == ["a", "slow", "slow", "b"]


def test_the_exit_status_tells_whether_every_row_completed(cli):
    waiting = cli(*rows("ask", "a"), status=3)
    assert printed(waiting.stdout) == [(1, "waiting"), (2, "completed")]
    assert "atomic answer" in waiting.stderr
    assert "Row 2 is failed" in cli(*rows("ask", "bad"), status=1).stderr
    assert "--retry-failed" in cli(*rows("bad"), status=1).stderr
    assert file_effects().count("bad") == 1
    assert "Row 2 (line 2): Input word" in cli(*rows("c", 2), status=2).stderr
    assert "c" not in file_effects()


def test_rows_come_from_standard_input_and_json_is_one_value(cli):
    Path("rows.csv").write_text("word\na\n")
    for more, effects in ([], 1), ([], 1), (["--fresh"], 2):
        with open("rows.csv") as file:
            assert cli.json("batch", "flow.py", "-", *more, stdin=file)[0]["result"]["word"] == "a"
        assert len(file_effects()) == effects


def test_text_stays_text_in_a_spreadsheet(cli):
    cli(*rows("=1+1", " @x", 'é,"\n'), "-o", "out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [(row["input.word"], row["result.word"], row["result.minus"]) for row in table] == [
        (word, word, "-1") for word in ("'=1+1", "' @x", 'é,"\n')
    ]


def test_the_results_never_overwrite_the_rows(cli):
    assert "overwrite" in cli(*rows("a"), "-o", "./rows.jsonl", status=2).stderr
    assert Path("rows.jsonl").read_text()


def test_a_mistake_in_the_command_is_told_once_and_keeps_the_earlier_results(cli):
    Path("out.csv").write_text("earlier")
    refused = cli(*rows("a", "b"), "--model", "no/such", "-o", "out.csv", status=2)
    assert (refused.stderr.count("no/such"), Path("out.csv").read_text()) == (1, "earlier")


def test_time_left_comes_from_the_rows_of_this_command():
    line = progress_line(BatchResult(100, earlier=40, usage=Usage(input=1200, cost=2.5)), worked=10, elapsed=30)
    assert line == "██████████··········  50 of 100  1,200 tokens, $2.50  2m30s left"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Only Linux has a device that is always full.")
def test_a_full_disk_is_named_without_a_traceback(cli):
    said = cli(*rows("a"), "-o", "/dev/full", status=1).stderr
    assert said.endswith("No space left on device.\n")
    assert "Traceback" not in said
