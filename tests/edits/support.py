"""Workflows in files, and ways to edit them while their runs wait."""

import textwrap
from pathlib import Path

from tests.support import finish, resumed

HEADER = """\
import dataclasses, enum, functools, typing
from pathlib import Path
import attrs, trio
import atomic
from atomic import workflow

"""

SHIP = """
@workflow
async def flow(ctx):
    built = await ctx.tool("build", str.upper, "old")
    await ctx.ui.confirm("Ship?", name="ship")
    return built + " v1"
"""


def write(source, name="flow.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(HEADER + textwrap.dedent(source))
    return name


def edit(old, new, name="flow.py"):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


async def waiting(runtime, workflow="flow.py", inputs=None):
    """Starts a run, and leaves it at its gate without a process."""
    run = await finish(runtime, workflow, inputs)
    assert run.status == "waiting", (run.error, run.traceback)
    await runtime.unload(run.run_id)
    return run


async def approved(runtime, run, **options):
    await runtime.answer(run.run_id, True)
    return await resumed(runtime, run, **options)
