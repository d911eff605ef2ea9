"""What guides a person who is new to the command line."""

import json
import re
import subprocess

import pytest

from atomic.cli.root import root
from atomic.control.command_words import read_input_files
from atomic.values.errors import InvalidInput
from tests.cli.support import in_process
from tests.support import write_workflow

TEST_FILE = "tests/test_fix_bug_workflow.py"


def test_help_lists_each_command_once_under_its_job_with_the_everyday_ones_first():
    shown = in_process("--help").stdout.partition("Show this message and exit.")[2]
    titles = re.findall(r"^(\S.*):$", shown, re.MULTILINE)
    assert (titles[0], titles[-1]) == ("Run workflows", "For plans and their agents")
    assert sorted(re.findall(r"^  ([a-z-]+)  ", shown, re.MULTILINE)) == root.list_commands(None)
    assert "..." not in shown


ECHO = """
@workflow
async def echo(ctx, prompt: str, rounds: int = 1):
    "Gives its inputs back."
    await ctx.tool("first", lambda: None)
    return [prompt, rounds]
"""


def test_init_writes_a_workflow_whose_test_passes_and_whose_next_steps_work():
    said = in_process("init", "fix-bug").stdout
    commands = re.findall(r"^  (.*?) +#", said, re.MULTILINE)
    assert [command.split()[:2] for command in commands[:2]] == [["atomic", "trust"], ["pytest", TEST_FILE]]
    for command in commands[:-1]:
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert done.returncode == 0, done
    assert "No mistake was found" in done.stdout


def test_init_overwrites_nothing_and_refuses_a_name_that_is_no_identifier(project):
    (project / "tests").mkdir()
    (project / TEST_FILE).write_text("mine")
    assert "exists already" in in_process("init", "fix-bug", status=2).stderr
    assert "cannot name a workflow" in in_process("init", "../up", status=2).stderr
    assert (project / TEST_FILE).read_text() == "mine"
    assert not (project / ".atomic").exists()


def test_inputs_come_from_a_file_and_from_standard_input(cli, project):
    (project / "ticket.md").write_bytes("\ufeff{Héllo}\r\na=b\r\n".encode())
    (project / "rounds").write_text("3\n")
    with open("rounds") as rounds:
        words = ["--from-file", "prompt=ticket.md", "--from-file=rounds=-"]
        assert cli.json("run", write_workflow(ECHO), *words, stdin=rounds)["result"] == ["{Héllo}\na=b\n", 3]


@pytest.mark.parametrize(
    ("given", "content", "cause"),
    [
        ("ticket.md", b"text", "as in prompt=ticket.md"),
        ("prompt=absent.md", b"text", "absent.md cannot be read"),
        ("prompt=ticket.md", "text".encode("utf-16"), "not UTF-8"),
        ("prompt=ticket.md", "text".encode("utf-16-le"), "binary or UTF-16"),
        ("prompt=ticket.md", b"\n", "is empty"),
    ],
)
def test_a_file_that_is_no_input_is_refused_with_its_cause(project, given, content, cause):
    (project / "ticket.md").write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        read_input_files([given], project)


def test_status_lists_every_project_only_with_all(cli, project):
    flow = project / write_workflow(ECHO)
    for name in ("shop", "blog"):
        (project / name).mkdir()
        cli("run", flow, f"prompt=for the {name}", cwd=name)
    assert len(cli.json("status", cwd="shop")) == 1
    assert re.fullmatch(
        r"\S*/blog\n  .* for the blog\n\n\S*/shop\n  .* for the shop\n", cli("status", "--all", cwd="shop").stdout
    )


def test_print_runs_a_workflow_and_asks_no_model(cli):
    flow = write_workflow(ECHO)
    assert json.loads(cli("-p", f'/workflow {flow} prompt="a b" --rounds 2').stdout) == ["a b", 2]
    events = [json.loads(line) for line in cli("--mode", "json", "-p", "/workflow status").stdout.splitlines()]
    assert [run["status"] for run in events[-1]["reply"]] == ["completed"]
    assert "needs a session that has" in cli("--tools", "read", "-p", f"/workflow {flow} prompt=a", status=2).stderr
