"""The docs say what the code does."""

import ast
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
import trio

import atomic
from atomic.authoring.dry_run.stand_ins import example
from atomic.cli.root import root
from atomic.control.table import OPERATIONS
from atomic.serve.endpoint import open_endpoint
from atomic.testing import Reply, ScriptedModel, call, serve_model, structured
from atomic.values.checking import json_schema
from atomic.values.records import to_json
from atomic.values.setting_keys import KEYS, unknown_keys
from tests.support import eventually, finish
from tests.test_fuzz import RECORDS

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
SOURCES = [path for folder in ("atomic", "actors", "ui") for path in (ROOT / folder).rglob("*.py")]


def blocks(language, pages=PAGES):
    return [(page, text) for page in pages for kind, text in BLOCK.findall(PAGES[page]) if kind == language]


def load(code, name="example"):
    Path(f"{name}.py").write_text(code)
    return runpy.run_path(f"{name}.py", run_name=name)


def sh(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(home):
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    sh("git init -qb main && git commit --allow-empty -qm 'Add search'")


# Python

TESTS = [(page, code) for page, code in blocks("python") if "def test_" in code or "class Test" in code]
OTHERS = [each for each in blocks("python") if each not in TESTS]
TRIED_BELOW = {"try_deeper", "steer", "ask_why"}
"""Functions that need a run or a server."""


@pytest.mark.parametrize(("page", "code"), OTHERS, ids=[page for page, _ in OTHERS])
def test_a_program_runs_and_a_workflow_passes_a_dry_run(page, code, capsys):
    with serve_model(lambda _request: "The answer.") as server:
        server.write_models_json()
        names = load(code)
        workflows = [each for each in names.values() if isinstance(each, atomic.Workflow)]
        for workflow in workflows:
            inputs = {each.name: example(json_schema(each.kind), "x", 0) for each in workflow.inputs if each.required}
            atomic.run_sync(workflow, inputs, dry_run=True).unwrap()
    if "main" in names:
        assert capsys.readouterr().out
    else:  # tests/agent/test_resources.py uses the extension's `setup`, and tests/evals the function `score`.
        assert workflows or names.keys() & {*TRIED_BELOW, "setup", "score", "ScriptedModel"}, "Nothing runs this."


def test_the_tests_in_the_docs_pass():
    Path("notes.py").write_text(blocks("python", ["docs/tutorial.md"])[0][1])
    for number, (_, code) in enumerate(TESTS):
        Path(f"test_{number}.py").write_text(code)
    chosen = "not TestMyStore or test_a_key_names_one_run"  # tests/journal runs the rest on the same store.
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", chosen], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


async def test_the_functions_that_need_a_run_work(journal, capsys):
    names = {}
    for _, code in OTHERS:
        names |= load(code) if any(f"async def {name}(" in code for name in TRIED_BELOW) else {}
    source = """if True:
        from atomic import workflow

        @workflow
        async def review_change(ctx, base: str = "main", depth: str = "quick"):
            await ctx.shell("diff", "true")
            await ctx.task("review", "Review it.")
            return await ctx.ui.confirm("Merge?")
    """
    workflow, model = load(source, "edited")["review_change"], ScriptedModel(lambda _request: "It has no tests.")
    async with atomic.open_runtime(journal=journal, models=[model], workflows=[workflow]) as runtime:
        run = await finish(runtime, workflow)
        assert await names["ask_why"](runtime, run.run_id) == "It has no tests."
        assert "reused=True" in repr(await names["try_deeper"](runtime, run.run_id))
        async with open_endpoint(runtime, port=0) as endpoint, trio.open_nursery() as nursery:
            nursery.start_soon(names["steer"], endpoint.url, endpoint.token)

            async def steered():
                runs = [await runtime.get_run(run_id) for run_id in list(runtime.host.runs.value)]
                return "Use the v2 API." in json.dumps(to_json(runs))

            await eventually(steered)
            await runtime.send("bot", "Hello, bot.")
            await eventually(lambda: "Hello, bot." in capsys.readouterr().out)
            nursery.cancel_scope.cancel()


# Commands, links and tables


def atomic_lines(script):
    """The words after each `atomic` that begins a command."""
    lexer = shlex.shlex(script.replace("\\\n", " ").replace("\n", " \n; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split, commands = True, [[]]
    for word in lexer:
        commands.append([]) if set(word) <= set(";|&<>") else commands[-1].append(word)
    return [
        words[words.index("atomic") + 1 :]
        for words in commands
        if words[:1] == ["atomic"] or words[:2] == ["$", "atomic"]
    ]


def parse(command, words, parent=None):
    """As click does, short of converting values, which would look for files."""
    context = click.Context(command, parent, **command.context_settings)
    given, rest, _ = command.make_parser(context).parse_args(list(words))
    if isinstance(command, click.Group) and rest:
        return parse(command.resolve_command(context, rest)[1], rest[1:], context)
    assert not rest or context.allow_extra_args
    for each in command.params:
        value = given.get(each.name)
        assert isinstance(value, str | tuple | list) or not each.required or "--help" in words, each.name
        if isinstance(value, str) and isinstance(each.type, click.Choice | click.IntRange):
            each.type.convert(value, each, context)
    return None


def test_every_command_line_parses():
    scripts = [text for _, text in blocks("sh")]
    scripts += [line for _, text in blocks("yaml") for line in text.splitlines() if line.strip().startswith("atomic ")]
    lines = [words for script in scripts for words in atomic_lines(script)]
    assert len(lines) > 60
    for words in lines:
        parse(root, words)
    for wrong in ("statuss", "status --limitt 3", "transcript", "graph RUN --format gif", "config get a b"):
        with pytest.raises((click.UsageError, AssertionError)):
            parse(root, wrong.split())


def prose(page):
    return BLOCK.sub("", (ROOT / page).read_text())


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose(page), re.M)
    }


def test_every_link_resolves_and_the_readme_leads_to_every_page():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
            target = os.path.normpath(Path(page).parent / path) if path else page
            if not (ROOT / target).exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {path}#{anchor}")
    assert broken == []
    assert [page for page in PAGES if f"]({page})" not in PAGES["README.md"]] == ["README.md"]


def test_data_examples_parse_and_name_real_settings():
    for _, text in blocks("toml"):
        tomllib.loads(text)
    sections = {key.partition(".")[0] for key in KEYS}
    for page, text in blocks("json"):
        for part in re.split(r"\n(?=\{)", text):
            if isinstance(data := json.loads(part), dict) and data.keys() & sections:
                assert list(unknown_keys(data)) == [], page


@pytest.mark.parametrize(
    ("script", "page"), [("scripts/reference", "docs/reference.md"), ("scripts/python-reference", "docs/python.md")]
)
def test_the_reference_is_current(script, page, capsys):
    runpy.run_path(str(ROOT / script))
    assert PAGES[page] == capsys.readouterr().out, f"Run: {script} > {page}"


def test_every_command_operation_and_variable_is_in_the_docs():
    manual = "\n".join(PAGES.values())
    names = [f"atomic {name}" for name in root.list_commands(click.Context(root))]
    names += [f"`{name}`" for name, operation in OPERATIONS.items() if not operation.internal]
    names += {name for path in SOURCES for name in re.findall(r'"(ATOMIC_[A-Z_]+)"', path.read_text())}
    assert [name for name in names if name not in manual] == []


def test_the_table_of_settings_has_each_key_that_is_read_and_its_default():
    read = {}
    for path in SOURCES:
        for found in re.finditer(r'(?:[sS]ettings|layer|cwd\(\)\))\.get\(\s*"([\w.]+)",(.*)', path.read_text()):
            read[found[1]] = re.match(r"(?:[^,[]|\[.*?\])*, ([\d.]+|True|False|\"\w+\")\)", found[2])
    assert [key for key in read if not any(f"{each}.".startswith(f"{key}.") for each in KEYS)] == []
    assert [key for key in KEYS if not any(f"{key}.".startswith(f"{each}.") for each in read)] == []
    for key, default in read.items():
        assert not default or KEYS[key].default == ast.literal_eval(default[1]), key
    for section, kind in RECORDS.items():
        record = kind("brave") if section == "web.search" else kind()
        for field, default in json.loads(json.dumps(to_json(record))).items():
            assert default in (KEYS[f"{section}.{field}"].default, None, "brave")


# The tutorial, and its examples


def test_the_tutorial_goes_as_it_says(cli, repository):
    flow = Path("notes.py")
    flow.write_text(blocks("python", ["docs/tutorial.md"])[0][1])
    lines = [words for _, script in blocks("sh", ["docs/tutorial.md"]) for words in atomic_lines(script)]
    said = {}
    with serve_model([structured({"title": "1.0", "changes": ["Search"]})]) as server:
        server.write_models_json()
        for words in lines:
            if words[0] == "fork":
                flow.write_text(flow.read_text().replace("NOTES.md", "RELEASE.md"))
            if words[0] == "trust":
                sh("mkdir -p .atomic/workflows && mv notes.py .atomic/workflows")
            if words[0] == "answer":
                question = cli.json("status", words[1])["awaitingInput"][0]["promptId"]
                words[words.index("QUESTION")] = question
            asks = words[0] in ("resume", "fork") or "commits=5" in words
            done = cli(*words, status=3 if asks else 0)
            said[words[0]] = done.stdout + done.stderr
    assert len(server.requests) == 1
    assert said["fork"].count("(reused)") == 2
    assert "--commits" in said["run"]
    assert Path("NOTES.md").read_text() == Path("RELEASE.md").read_text() == "# 1.0\n\n- Search\n"


def test_a_release_cut_off_at_its_tag_asks_before_it_tags_again(atomic_harness, repository, home):
    sh(f"git init -q --bare {home}/origin && git remote add origin {home}/origin")
    release, replies = f"{ROOT}/examples/release.py", [structured({"version": "v1.0.0", "text": "Draft"})]
    answers = {"Edit the notes": "# Search", "Publish v1.0.0?": True}
    run = atomic_harness.run(release, replies=replies, answers=answers, crash_at="tag")
    assert "Add search" in atomic_harness.prompts["draft"]
    assert "Run it again?" in atomic_harness.resume(run).awaiting_input[0].message
    sh("git tag --delete v1.0.0")
    assert atomic_harness.resume(run, answers={"*Run it again?": True}).unwrap() == "v1.0.0"
    assert "# Search" in sh(f"git -C {home}/origin tag -n")


def test_a_migration_merges_what_passes_and_keeps_what_does_not(atomic_harness, repository):
    replies = {"web": ["Done.", call("write", path="done", content="x"), "Now it is."], "api": ["No.", Reply("No.")]}
    inputs = {"change": "Finish", "folders": ["web", "api"], "check": "cat done", "rounds": 2}
    run = atomic_harness.run(f"{ROOT}/examples/migrate.py", inputs, replies=replies)
    assert "`cat done` exits with status 1" in atomic_harness.prompts["web"]
    assert sh("git show $(git log --all --merges --format=%H):done") == "x" and not Path("done").exists()
    assert run.result["web"] == "Merged." and "did not pass its check" in run.result["api"]


@pytest.mark.parametrize("answers", [{"Roll back?": True}, {}])
def test_an_incident_is_rolled_back_only_on_a_yes_and_escalated_after_silence(atomic_harness, answers):
    Path("log").write_text("ok\nERROR in v2\n")
    replies = [call("search_log", word="ERROR"), structured({"cause": "v2", "action": "roll back"})]
    inputs = {"alert": "500s", "log": "log", "rollback": "touch rolled-back"}
    run = atomic_harness.run(f"{ROOT}/examples/incident.py", inputs, replies=replies, answers=answers)
    assert "ERROR in v2" in atomic_harness.requests[-1].messages[-1].text
    assert (run.unwrap(), Path("rolled-back").exists()) == ("Escalate: v2", bool(answers))
