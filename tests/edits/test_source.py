"""What belongs to a workflow's own source, and that it loads again as it was."""

import codecs
import shutil
import sys
from pathlib import Path

import pytest

import atomic
from atomic.control.opening import Dependencies
from atomic.control.schedules import Scheduler
from atomic.testing import ScriptedModel, structured
from tests.edits.support import SHIP, approved, edit, waiting, write
from tests.support import resumed

USES_WORD = """
{top}

@workflow
async def flow(ctx):
    {inside}
    await ctx.ui.confirm({word})
    return {word}
"""
IMPORTS = {
    "module": ("import lib.words", "pass", "lib.words.WORD"),
    "alias": ("import lib.words as words", "pass", "words.WORD"),
    "submodule": ("from lib import words", "pass", "words.WORD"),
    "star": ("from lib.words import *", "pass", "WORD"),
    "relative and circular": ("from lib.first import get", "pass", "get()"),
    "late": ("", "from lib.words import WORD", "WORD"),
}


def write_helpers(folder):
    write("WORD = 'old'", folder / "lib/words.py")
    write("from . import second\ndef get(): return second.WORD", folder / "lib/first.py")
    write("from . import first\nfrom .words import WORD", folder / "lib/second.py")


@pytest.mark.parametrize("form", IMPORTS)
async def test_helpers_are_stored_however_they_are_imported(runtime, form):
    folder = Path(".atomic/workflows")
    top, inside, word = IMPORTS[form]
    write_helpers(folder)
    run = await waiting(runtime, write(USES_WORD.format(top=top, inside=inside, word=word), str(folder / "flow.py")))
    shutil.rmtree(".atomic")
    assert (await approved(runtime, run)).result == "old"


@pytest.mark.parametrize("place", ["package", "workflowPaths", "distribution"])
async def test_the_helpers_of_a_package_or_a_listed_folder_are_stored(journal, tmp_path, monkeypatch, place):
    folder, settings, top = Path("team/workflows"), {}, "from lib.first import get"
    if place == "distribution":
        folder, top = tmp_path / "site-packages/acme_flows", "from .lib.first import get"
        write("", folder / "__init__.py")
        monkeypatch.syspath_prepend(folder.parent)
    else:
        settings = {"packages": ["team"]} if place == "package" else {"workflowPaths": [str(folder)]}
    write_helpers(folder)
    write(USES_WORD.format(top=top, inside="pass", word="get()"), folder / "flow.py")

    def end_process():
        for name in [name for name in sys.modules if name.startswith("acme_flows")]:
            del sys.modules[name]

    async with atomic.open_runtime(journal=journal, settings=settings) as runtime:
        run = await waiting(runtime, str(folder / "flow.py") if place == "distribution" else "flow")
    end_process()
    edit("old", "newer", folder / "lib/words.py")
    async with atomic.open_runtime(journal=journal, settings=settings) as runtime:
        assert (await approved(runtime, run)).result == "old"
    end_process()


async def test_the_projects_own_modules_are_libraries_even_for_stored_code(runtime):
    write("WORD = 'old'", "app.py")
    run = await waiting(runtime, write("import app\n" + SHIP.replace('" v1"', "app.WORD")))
    edit("old", "new", "app.py")
    edit('"old"', '"other"')
    assert (await approved(runtime, run)).result == "OLDnew"


async def test_a_stored_schema_with_postponed_annotations_is_the_same_schema(journal):
    source = """
    import pydantic

    class Finding(pydantic.BaseModel):
        line: int

    @dataclasses.dataclass
    class Review:
        findings: "list[Finding]"

    @workflow
    async def flow(ctx) -> "Review":
        review = await ctx.task("review", "Review.", schema=Review)
        await ctx.ui.confirm("Ship?")
        return review.value
    """
    model = ScriptedModel([structured({"findings": [{"line": 3}]})])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await waiting(runtime, write(source))
        edit("line", "row")
        assert (await approved(runtime, run)).result.findings[0].line == 3


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
    ids=["Windows", "Latin-1"],
)
async def test_a_file_is_stored_as_it_was_saved(runtime, save):
    text = Path(write(SHIP.replace("v1", "v\xe9"))).read_text()
    Path("flow.py").write_bytes(save(text))
    run = await waiting(runtime)
    Path("flow.py").write_text(text.replace('"old"', '"new"'))
    assert (await runtime.preview_resume(run.run_id)).diff.count("\n+ ") == 1
    assert (await approved(runtime, run)).result == "OLD v\xe9"


async def test_a_queued_run_whose_file_is_gone_does_not_take_another_workflow_of_its_name(runtime, home):
    write(SHIP.replace("v1", "other"), home / ".atomic/agent/workflows/flow.py")
    run = await runtime.get_run(await runtime.start(write(SHIP), queue=True))
    Path("flow.py").unlink()
    await resumed(runtime, run)
    await runtime.unload(run.run_id)
    assert (await approved(runtime, run, stored=True)).result == "OLD v1"


async def test_a_scheduled_run_that_waits_survives_an_edit_and_the_next_has_the_new_code(journal):
    now = [1_800_000_000.0]
    dependencies = Dependencies(lambda: now[0])
    async with atomic.open_runtime(journal=journal, dependencies=dependencies) as runtime:
        await runtime.schedule(write(SHIP), cron="* * * * *", timezone="UTC", overlap="allow")
        scheduler = Scheduler(runtime.host, runtime.caller)
        for word in ("new", "newer"):
            now[0] += 60
            await scheduler.fire_due()
            await runtime.unload((await resumed(runtime, (await runtime.list_runs())[0])).run_id)
            write(SHIP.replace('"old"', repr(word)))
        assert [(await approved(runtime, run)).result for run in await runtime.list_runs()] == ["NEW v1", "OLD v1"]
