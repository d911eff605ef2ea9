"""A value that is small in memory, but repeats its parts until it is vast. Written out, none of these would end."""

import dataclasses

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import atomic
from atomic.values.records import dump
from atomic.values.sizes import expands_past
from tests.support import finish


@dataclasses.dataclass
class Pair:
    left: object
    right: object


class Model(pydantic.BaseModel):
    left: object
    right: object


def repeated(wrap=lambda part: [part, part], times=40):
    value = 0
    for _ in range(times):
        value = wrap(value)
    return value


SHAPES = {
    "lists": repeated,
    "tuples": lambda: repeated(lambda part: (part, part)),
    "dicts": lambda: repeated(lambda part: {"a": part, "b": part}),
    "records": lambda: repeated(lambda part: Pair(part, part)),
    "models": lambda: repeated(lambda part: Model(left=part, right=part)),
    "wide": lambda: repeated(lambda part: [part] * 100, 6),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_result_is_refused(runtime, shape):
    @atomic.workflow
    async def flow(ctx):
        await ctx.tool("make", SHAPES[shape])

    assert "256 MiB" in (await finish(runtime, flow)).error.message


@pytest.mark.parametrize("use", ["argument", "details", "output"])
async def test_what_a_body_hands_over_is_refused(runtime, use):
    @atomic.workflow
    async def flow(ctx):
        if use == "argument":
            await ctx.tool("use", len, repeated())
        elif use == "details":
            await ctx.task("use", "Go.", previous=repeated())
        return repeated()

    assert "256 MiB" in (await finish(runtime, flow)).error.message


async def test_an_input_is_refused(runtime):
    @atomic.workflow
    async def flow(ctx, given: list):
        pass

    with pytest.raises(atomic.NotStorable, match="256 MiB"):
        await runtime.start(flow, {"given": repeated()})


@pytest.mark.parametrize("shape", ["lists", "records"])
async def test_a_tool_may_capture_one(runtime, shape):
    @atomic.workflow
    async def flow(ctx):
        captured = SHAPES[shape]()
        return await ctx.tool("look", lambda: captured is not None)

    assert (await finish(runtime, flow)).result is True


async def test_an_error_that_holds_one_is_kept_without_it(runtime):
    def fail():
        error = ValueError(repeated())
        error.data, error.line = repeated(), 7
        raise error

    @atomic.workflow
    async def flow(ctx):
        try:
            await ctx.tool("fail", fail)
        except ValueError as error:
            return [error.line, hasattr(error, "data"), str(error)]

    assert (await finish(runtime, flow)).result == [7, False, "<too large to show>"]


@given(st.lists(st.lists(st.integers(0, 100), min_size=1, max_size=3), max_size=8), st.text(max_size=5))
def test_the_measure_never_refuses_what_fits(picks, text):
    parts = [text, 1, {"key": None}]
    for chosen in picks:
        parts.append([parts[index % len(parts)] for index in chosen])
    value = [parts] * 70
    assert not expands_past(value, len(dump(value)) + 1)
    assert expands_past(value, len(dump(value)) // 20)
