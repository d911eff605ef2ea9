"""Mixtures of records, models and unions, wherever a type is declared."""

import dataclasses
from typing import Annotated, Generic, Literal, NotRequired, TypedDict, TypeVar

import attrs
import jsonschema
import msgspec
import pydantic
import pytest

import atomic
from atomic.agent.tools.function import function_tool
from atomic.testing import ScriptedModel, structured
from atomic.values.checking import check, json_schema
from tests.support import finish, replayed

T = TypeVar("T")


class Place(pydantic.BaseModel):
    line: int


class Finding(pydantic.BaseModel):
    text: str


class PlacedFinding(pydantic.BaseModel):
    text: str
    place: Place


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    tricks: int


@dataclasses.dataclass
class Approve:
    kind: Literal["approve"]


@attrs.frozen
class Reject:
    kind: Literal["reject"]
    reason: str


@dataclasses.dataclass
class Tree:
    finding: Finding | None
    children: "list[Tree]" = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]


class Report(TypedDict):
    best: Finding
    verdict: NotRequired[Approve | Reject]


Pet = Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
A, FOUND = {"text": "a"}, Finding(text="a")
DOG, REJECT = {"kind": "dog", "tricks": 2}, {"kind": "reject", "reason": "No."}
CASES = [
    (list[Finding], [A], [FOUND]),
    (Finding | None, A, FOUND),
    (Finding | None, None, None),
    (Approve | Reject, REJECT, Reject("reject", "No.")),
    (Finding | PlacedFinding, A | {"place": {"line": 1}}, PlacedFinding(text="a", place=Place(line=1))),
    (dict[str, Finding], {"k": A}, {"k": FOUND}),
    (tuple[Finding, int], [A, 1], (FOUND, 1)),
    (tuple[Finding, ...], [A], (FOUND,)),
    (Pet, DOG, Dog(**DOG)),
    (list[Pet], [DOG], [Dog(**DOG)]),
    (Annotated[Approve | Reject, pydantic.Field(discriminator="kind")], {"kind": "approve"}, Approve("approve")),
    (Tree, {"finding": None, "children": [{"finding": A}]}, Tree(None, [Tree(FOUND)])),
    (Page[Finding], {"items": [A]}, Page([FOUND])),
    (Report, {"best": A}, {"best": FOUND}),
    (list[str] | list[Finding], [A], [FOUND]),
]


@pytest.mark.parametrize(("kind", "data", "value"), CASES)
def test_a_type_describes_and_accepts_its_data_as_a_parameter_and_as_an_input(kind, data, value):
    def tool(given: kind):
        """Takes it."""

    @atomic.workflow
    async def flow(ctx, given: kind):
        pass

    parameters = function_tool(tool).spec.parameters
    jsonschema.validate({"given": data}, parameters)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"given": 5}, parameters)
    assert flow.check_inputs({"given": data}) == flow.check_inputs({"given": value}) == {"given": value}


@atomic.workflow
async def every_case(ctx):
    values = [(await ctx.task(f"case {n}", "Go.", schema=kind)).value for n, (kind, _, _) in enumerate(CASES)]
    await ctx.ui.confirm("Again?")
    assert values == [value for _, _, value in CASES]


async def test_a_stage_returns_each_type_and_so_does_its_replay(journal):
    objects = [json_schema(kind).get("type") == "object" for kind, _, _ in CASES]
    results = [data if is_object else {"value": data} for (_, data, _), is_object in zip(CASES, objects, strict=True)]
    model = ScriptedModel([structured(result) for result in results])
    async with atomic.open_runtime(journal=journal, models=[model], workflows=[every_case]) as runtime:
        run = await replayed(runtime, await finish(runtime, every_case))
    assert run.status == "completed", run.error


async def test_a_dry_run_makes_a_value_of_each_type():
    @atomic.workflow
    async def flow(ctx):
        for number, (kind, _, _) in enumerate(CASES):
            check((await ctx.task(f"case {number}", "Go.", schema=kind)).value, kind, "value")

    run = await atomic.run(flow, model=ScriptedModel([]), dry_run=True)
    assert run.status == "completed", run.error


@pytest.mark.parametrize(
    ("kind", "data", "complaint"),
    [
        (Approve | Reject, {"kind": "reject"}, "result.reason: is required"),
        (Approve | Reject, {"kind": "maybe"}, "expected kind to be one of 'approve', 'reject', got 'maybe'"),
        (Cat | Dog, {"kind": "dog"}, "tricks"),
        (Annotated[list[Finding], pydantic.Field(min_length=1)], [], "at least 1 item"),
    ],
)
def test_a_mistake_is_told_in_terms_of_the_member_that_was_meant(kind, data, complaint):
    with pytest.raises(atomic.InvalidInput, match=complaint):
        check(data, kind, "result")


def test_two_classes_of_one_name_keep_their_own_definitions():
    other = pydantic.create_model("Other", place=(pydantic.create_model("Place", city=(str, ...)), ...))
    schema = json_schema(tuple[PlacedFinding, other])
    jsonschema.validate([A | {"place": {"line": 1}}, {"place": {"city": "Oslo"}}], schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate([A | {"place": {"line": 1}}, {"place": {"line": 1}}], schema)


def test_a_type_that_one_library_describes_keeps_that_schema_which_recorded_steps_are_matched_by():
    assert msgspec.json.encode(json_schema(list[Reject])) == msgspec.json.encode(msgspec.json.schema(list[Reject]))
    assert json_schema(PlacedFinding) == PlacedFinding.model_json_schema()


def test_a_class_that_has_no_schema_is_named():
    class Socket:
        pass

    with pytest.raises(atomic.InvalidInput, match="Socket has no JSON Schema"):
        json_schema(list[Finding | Socket])


def test_the_docstrings_of_atomics_own_values_are_no_part_of_a_schema():
    values = tuple[atomic.Budget, atomic.Usage, atomic.Image, atomic.ShellResult, atomic.StageResult[int]]
    definitions = json_schema(values)["$defs"]
    assert {name: definition.get("description") for name, definition in definitions.items()} == {
        "Budget": "Totals, across resumes. A field left out is inherited, and zero lifts that cap.",
        "Usage": "`input` leaves out cached tokens, which are counted and priced apart. `cost` is in dollars.",
        "Image": None,
        "ShellResult": None,
        "StageResult_int_": None,
    }
