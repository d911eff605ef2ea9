"""Old results never meet new values, and never come back in a class that has changed."""

import pytest

from tests.edits.support import approved, edit, waiting, write
from tests.support import finish, resumed

FLOW = """
{top}

@workflow
async def flow(ctx):
    {before}
    image = await {step}
    await ctx.ui.confirm("Ship?")
    return [{result}, "v1"]
"""


def flow(step, top="", before="pass", result="image"):
    return write(FLOW.format(top=top, before=before, step=step, result=result)) + ":flow"


BUILDER = "class Builder:\n    def __init__(self, to): self.to = to\n    def __call__(self): return self.to\n"
CAPTURES = {
    "closure": ('ctx.tool("build", lambda: target)', "", 'target = "staging"'),
    "default": ('ctx.tool("build", build)', 'def build(to="staging"): return to'),
    "global": ('ctx.tool("build", lambda: TARGET)', 'TARGET = "staging"'),
    "helper's global": ('ctx.tool("build", lambda: name())', 'TARGET = "staging"\ndef name(): return TARGET'),
    "cached helper": ('ctx.tool("build", name)', 'TARGET = "staging"\n@functools.cache\ndef name(): return TARGET'),
    "dict": ('ctx.tool("build", lambda: config["to"])', "", 'config = {"to": "staging"}'),
    "path": ('ctx.tool("build", lambda: folder.name)', "", 'folder = Path("staging")'),
    "class constant": ('ctx.tool("build", lambda: Config.to)', 'class Config:\n    to = "staging"'),
    "callable object": ('ctx.tool("build", Builder("staging"))', BUILDER),
    "bound method": ('ctx.tool("build", Builder("staging").__call__)', BUILDER),
    "argument that cannot be stored": ('ctx.tool("build", lambda each: each.to, Builder("staging"))', BUILDER),
    "built-in method": ('ctx.tool("build", "staging".lower)',),
    "variable of a command": ('ctx.shell("build", "printf $TO", env={"TO": "staging"})',),
    "nested workflow": ("ctx.workflow(child)", 'TO = "staging"\n@workflow\nasync def child(ctx): return TO'),
}


@pytest.mark.parametrize("kind", CAPTURES)
async def test_a_result_is_not_replayed_into_code_that_captures_another_value(runtime, kind):
    run = await waiting(runtime, flow(*CAPTURES[kind], result='getattr(image, "stdout", image)'))
    edit("staging", "prod")
    edit("v1", "v2")
    ended = await approved(runtime, run)
    assert ended.result == ["staging", "v1"]
    assert "ran with another value" in ended.warnings[0]


@pytest.mark.parametrize("kind", CAPTURES)
async def test_the_same_captured_values_do_not_keep_a_run_on_old_code(runtime, kind):
    run = await waiting(runtime, flow(*CAPTURES[kind], result='getattr(image, "stdout", image)'))
    edit("v1", "v2")
    assert (await approved(runtime, run)).result == ["staging", "v2"]


async def test_a_renamed_variable_counts_by_its_value(runtime):
    first = await waiting(runtime, flow(*CAPTURES["closure"]))
    second = await waiting(runtime)
    edit("target", "place")
    assert not (await approved(runtime, first)).on_stored_code
    edit("staging", "prod")
    assert (await approved(runtime, second)).on_stored_code


async def test_a_tool_can_be_corrected_although_other_calls_of_it_have_finished(runtime):
    source = """
    import threading
    LOCK = threading.Lock()

    @workflow
    async def flow(ctx):
        seen = []

        def divide(number):
            with LOCK:
                seen.append(number)
            return 6 // number

        return [await ctx.tool("divide", divide, number) for number in (3, 2, 0)]
    """
    run = await finish(runtime, write(source))
    edit("6 // number", "6 // (number or FALLBACK)")
    edit("LOCK = ", "FALLBACK = 1\nLOCK = ")
    assert (await resumed(runtime, run)).result == [2, 3, 6]


KINDS = {
    "dataclass": "@dataclasses.dataclass\nclass Tally:",
    "attrs": "@attrs.define\nclass Tally:",
    "named tuple": "class Tally(typing.NamedTuple):",
    "pydantic": "import pydantic\nclass Tally(pydantic.BaseModel):",
}
FIELDS = "\n    total: int = 0\n    note: str = ''"
EDITS = {
    "renamed": ("total", "count"),
    "added": ("    note:", "    more: int = 1\n    note:"),
    "removed": ("\n    note: str = ''", ""),
    "class renamed": ("Tally", "Count"),
}


@pytest.mark.parametrize(
    ("kind", "change"), [("dataclass", change) for change in EDITS] + [(kind, "renamed") for kind in list(KINDS)[1:]]
)
async def test_a_result_is_not_replayed_into_a_class_that_has_changed(runtime, kind, change):
    step = 'ctx.tool("tally", lambda: [Tally(total=7)])'
    run = await waiting(runtime, flow(step, KINDS[kind] + FIELDS, result="image[0].total"))
    edit(*EDITS[change])
    edit("v1", "v2")
    ended = await approved(runtime, run)
    assert ended.result == [7, "v1"]
    assert "the result of step 'tally' holds a Tally" in ended.warnings[0]


async def test_an_enum_that_has_lost_the_recorded_member_keeps_the_run_on_old_code(runtime):
    top = 'class Size(enum.Enum):\n    BIG = "big"'
    run = await waiting(runtime, flow('ctx.tool("size", lambda: list(Size)[0])', top, result="image.value"))
    edit('"big"', '"large"')
    assert (await approved(runtime, run)).result == ["big", "v1"]


async def test_a_caught_error_is_not_replayed_into_code_that_has_renamed_its_class(runtime):
    source = """
    class Flaky(Exception): pass

    def fail(): raise Flaky

    @workflow
    async def flow(ctx):
        await ctx.ui.confirm("Go?")
        try:
            await ctx.tool("fail", fail)
        except Flaky:
            await ctx.tool("typo", int, "x")
    """
    run = await approved(runtime, await waiting(runtime, write(source)))
    edit("Flaky", "Shaky")
    assert (await resumed(runtime, run)).on_stored_code


async def test_an_accepted_result_gets_the_defaults_of_new_fields_at_every_resume(runtime):
    top = KINDS["attrs"] + FIELDS
    run = await waiting(runtime, flow('ctx.tool("tally", lambda: Tally(7))', top, result="attrs.asdict(image)"))
    edit("note: str = ''", "notes: list = attrs.Factory(list)")
    await resumed(runtime, run, accept=["tally"])
    await runtime.unload(run.run_id)
    assert (await approved(runtime, run)).result == [{"total": 7, "notes": []}, "v1"]


async def test_a_library_class_may_gain_a_field_but_not_lose_one(runtime):
    write(KINDS["dataclass"] + FIELDS, "tallies.py")
    step = 'ctx.tool("tally", Tally, 7)'
    first = await waiting(runtime, flow(step, "from tallies import Tally", result="image.total"))
    second = await waiting(runtime)
    edit(*EDITS["added"], "tallies.py")
    assert (await approved(runtime, first)).result == [7, "v1"]
    edit("total", "count", "tallies.py")
    assert (await approved(runtime, second)).status == "blocked"


async def test_an_input_is_not_replayed_into_a_class_that_has_changed(runtime):
    body = '\n@workflow\nasync def flow(ctx, tally: Tally):\n    await ctx.ui.confirm("Go?")\n    return tally.total'
    run = await waiting(runtime, write(KINDS["dataclass"] + FIELDS + body), {"tally": {"total": 7}})
    edit("total", "count")
    assert (await approved(runtime, run)).result == 7
