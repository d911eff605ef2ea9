import dataclasses
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.models.arguments import as_meant
from atomic.testing import ScriptedModel, call
from atomic.values.checking import json_schema
from tests.agent.harness import ask, results


@dataclasses.dataclass
class Finding:
    line: int
    text: str = ""


def meant(value, kind):
    schema = dict(json_schema(kind))
    whole = {"type": "object", "$defs": schema.pop("$defs", {}), "properties": {"it": schema}, "required": ["it"]}
    return as_meant({"it": value}, whole)["it"]


@pytest.mark.parametrize(
    ("given", "kind", "expected"),
    [
        ("1", int, 1),
        (2.0, int, 2),
        ("1.5", float | None, 1.5),
        ("True", bool, True),
        ('["a"]', list[str], ["a"]),
        ('[{"line": "3", "text": null}]', list[Finding], [{"line": 3}]),
        ({"a": "1"}, dict[str, int], {"a": 1}),
    ],
)
def test_a_value_with_one_meaning_is_understood(given, kind, expected):
    assert repr(meant(given, kind)) == repr(expected)


@pytest.mark.parametrize(
    ("given", "kind"),
    [("1", str), ("1", int | str), ("1.5", int), ("1", bool), ("a", list[str]), (None, int), ("[1]", Any), (1, str)],
)
def test_any_other_value_stays_as_it_is(given, kind):
    assert meant(given, kind) is given


KEYWORDS = ["type", "properties", "required", "items", "prefixItems", "anyOf", "enum", "$ref", "additionalProperties"]
JSON = st.recursive(
    st.none() | st.booleans() | st.sampled_from(["object", "array", "integer", "#", "#/items", "1", "[1]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner),
    max_leaves=8,
)


@given(arguments=st.dictionaries(st.sampled_from(KEYWORDS), JSON), schema=JSON)
def test_under_any_schema_a_second_reading_changes_nothing(arguments, schema):
    once = as_meant(arguments, schema)
    assert as_meant(once, schema) == once


async def test_a_tool_and_a_result_take_what_the_model_meant(project):
    (project / "a.txt").write_text("one\ntwo\n")
    reads = [call("read", path="a.txt", offset="2"), call("read", path="a.txt", offset=None)]
    model = ScriptedModel([reads, call("structured_output", value='[{"line": "2"}]')])
    assert (await ask(model, schema=list[Finding])).value == [{"line": 2}]
    assert ["one" in result.text for result in results(model.requests[1]) if not result.is_error] == [False, True]
