"""`atomic init`: a first workflow, and its test."""

import keyword
import os
import re
import shlex
from pathlib import Path
from string import Template

import click

from atomic.cli import output
from atomic.values.errors import InvalidInput
from atomic.values.settings import find_project, is_trusted

_WORKFLOW = Template('''\
from atomic import Context, workflow


@workflow(name="$name")
async def $function(ctx: Context, prompt: str) -> str:
    """Plan a change, ask whether to make it, and make it."""
    # Each `await ctx.…` is a step. Its result is recorded, so a run that is resumed does not repeat it.
    plan = await ctx.task("plan", f"Write a short plan for this change: {prompt}", tools=["read", "grep", "find", "ls"])
    if not await ctx.ui.confirm("Carry out this plan?", details=plan.text):
        return "Nothing was changed."
    # With check="pytest -q", or your own command, the agent must go on until that passes.
    done = await ctx.task("build", f"Make this change: {prompt}\\n\\nFollow this plan:\\n{plan.text}")
    return done.text
''')

_TEST = Template('''\
"""Runs the workflow on scripted replies, so it needs no key. Installing Atomic gives pytest the fixture."""

from pathlib import Path

WORKFLOW = str(Path(__file__).parent.parent / ".atomic/workflows/$function.py")
INPUTS = {"prompt": "Add a greeting."}
REPLIES = {"plan": ["Edit hello.py."], "build": ["Added the greeting."]}


def test_an_approved_plan_is_carried_out(atomic_harness):
    run = atomic_harness.run(WORKFLOW, INPUTS, replies=REPLIES, answers={"Carry out *": True})
    assert run.unwrap() == "Added the greeting."
    assert "Edit hello.py." in atomic_harness.prompts["build"]


def test_a_declined_plan_changes_nothing(atomic_harness):
    run = atomic_harness.run(WORKFLOW, INPUTS, replies=REPLIES, answers={"Carry out *": False})
    assert run.unwrap() == "Nothing was changed."
    assert "build" not in atomic_harness.prompts
''')


@click.command()
@click.argument("name", default="change")
def init(name: str) -> None:
    """Write a first workflow and its test into this project. No file is overwritten."""
    name = name.removesuffix(".py")
    function = name.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,59}", function) or keyword.iskeyword(function):
        raise InvalidInput(f"{name!r} cannot name a workflow. Use letters, digits, - and _, as in: atomic init fix-bug")
    project = find_project(Path.cwd().resolve())
    if project == Path.home().resolve():
        raise InvalidInput("Your home folder is no project. Run this in a repository, or in a new folder.")
    workflow = project / ".atomic/workflows" / f"{function}.py"
    test = project / "tests" / f"test_{function}_workflow.py"
    _write_new({workflow: _WORKFLOW, test: _TEST}, name=name, function=function)

    next_steps = [
        (f"pytest {shlex.quote(os.path.relpath(test))}", "Tests it. pytest must be installed beside Atomic."),
        (f'atomic run {name} prompt="Add a README" --dry-run', "Rehearses it, and spends nothing."),
        (f'atomic run {name} prompt="Add a README"', "Runs it."),
    ]
    if not is_trusted(project):
        next_steps.insert(0, ("atomic trust", "Lets this project's .atomic folder load."))
    width = max(len(command) for command, _ in next_steps)
    lines = [f"Wrote {os.path.relpath(workflow)} and {os.path.relpath(test)}. Next:", ""]
    lines += [f"  {command:{width}}  # {does}" for command, does in next_steps]
    output.result("\n".join(lines), {"name": name, "workflow": str(workflow), "test": str(test)})


def _write_new(files: dict[Path, Template], **values: str) -> None:
    """Write all of the files, or none. Raises `InvalidInput` if one exists or cannot be written."""
    for path in files:
        if os.path.lexists(path):
            raise InvalidInput(f"{os.path.relpath(path)} exists already. Choose another name: atomic init NAME")
    written = []
    try:
        for path, template in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(template.substitute(values))
    except OSError as error:
        for path in written:
            path.unlink()
        raise InvalidInput(f"The files cannot be written: {error}") from None
