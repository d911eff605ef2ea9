import dataclasses
import uuid

import pydantic
import pytest

from atomic import run_batch, workflow
from atomic.testing import structured


@dataclasses.dataclass
class Ticket:
    title: str
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    def __post_init__(self):
        self.title += f" {uuid.uuid4()}"


class Model(pydantic.BaseModel):
    title: str
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)

    @pydantic.model_validator(mode="after")
    def number(self):
        self.title += f" {uuid.uuid4()}"
        return self


@pytest.mark.parametrize("kind", [Ticket, Model])
def test_a_stages_value_is_the_same_on_resume_and_in_a_fork(atomic_harness, kind):
    seen = []

    @workflow
    async def draft(ctx):
        seen.append(value := (await ctx.task("draft", "Draft.", schema=kind)).value)
        await ctx.tool("save", str, value.id)
        return await ctx.ui.confirm("Publish?")

    run = atomic_harness.run(draft, replies=[structured({"title": "Fix"})])
    assert atomic_harness.resume(run, answers={"*": True}).unwrap() is True
    assert atomic_harness.fork(run, answers={"*": True}).unwrap() is True
    assert type(seen[0]) is kind
    assert seen == [seen[0]] * 3


@pytest.mark.parametrize("kind", [Ticket, Model])
def test_the_inputs_of_a_run_and_of_a_nested_workflow_are_the_same_on_resume_and_in_a_fork(atomic_harness, kind):
    outer_saw, inner_saw = [], []

    @workflow
    async def inner(ctx, ticket: kind):
        inner_saw.append(ticket)
        await ctx.tool("save", str, ticket.id)
        return await ctx.ui.confirm("Publish?")

    @workflow
    async def outer(ctx, ticket: kind):
        outer_saw.append(ticket)
        return await ctx.workflow(inner, {"ticket": {"title": "Inner"}})

    run = atomic_harness.run(outer, {"ticket": {"title": "Outer"}})
    assert atomic_harness.resume(run, answers={"*": True}).unwrap() is True
    assert atomic_harness.fork(run, answers={"*": True}).unwrap() is True
    assert outer_saw == [outer_saw[0]] * 3
    assert inner_saw == [inner_saw[0]] * 3


def test_a_nested_workflows_generated_default_is_the_same_in_the_next_process(atomic_harness):
    seen = []

    @workflow
    async def outer(ctx):
        @workflow
        async def inner(ctx, tag: uuid.UUID = uuid.uuid4()):  # noqa: B008
            seen.append(tag)
            return await ctx.ui.confirm("Publish?")

        return await ctx.workflow(inner)

    run = atomic_harness.resume(atomic_harness.run(outer), answers={"*": True})
    assert run.unwrap() is True
    assert seen == [seen[0]] * 2
    atomic_harness.fork(run)
    assert seen[2] != seen[0]  # To a fork it is an edited default.


async def test_a_batch_run_again_knows_its_rows_though_their_inputs_have_generated_ids(journal, effects):
    @workflow
    async def file(ctx, ticket: Ticket):
        await ctx.tool("save", effects.append, ticket.id)

    for _ in range(2):
        await run_batch(file, [{"ticket": {"title": "Fix"}}], journal=journal)
    assert len(effects) == 1


def test_an_input_that_is_passed_on_as_it_is_does_not_enter_the_journal(atomic_harness):
    text = "a" * 1000 + "the middle" + "z" * 1000

    @workflow
    async def inner(ctx, text: str):
        return len(text)

    @workflow
    async def outer(ctx):
        return await ctx.workflow(inner, {"text": text})

    assert atomic_harness.run(outer).unwrap() == len(text)
    assert b"the middle" not in atomic_harness.journal.read_bytes()


def test_a_tool_may_slice_and_a_fork_notices_another_slice(atomic_harness):
    cuts = [lambda text: text[1:], lambda text: text[2:]]

    @workflow
    async def shorten(ctx):
        return await ctx.tool("cut", cuts[0], "abc")

    run = atomic_harness.run(shorten)
    assert run.unwrap() == "bc"
    cuts.reverse()
    assert atomic_harness.fork(run).unwrap() == "c"
