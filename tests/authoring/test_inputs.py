import json
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic import InvalidInput, workflow
from atomic.authoring.inputs import read_inputs


@workflow
async def sample(
    ctx,
    text: str = "",
    maybe: str | None = None,
    count: int = 0,
    dry_run: bool = False,
    level: Literal["1", "2"] = "1",
    where: Path = Path(),
    tags: list[str] | None = None,
): ...


def read(*words):
    return sample.check_inputs(read_inputs(sample.inputs, words))


@given(st.text() | st.sampled_from(["1.10", "007", "true", "null", '"quoted"', "[1]", "a=b"]))
def test_an_input_declared_as_text_stays_as_typed(text):
    inputs = read(f"text={text}", f"--maybe={text}")
    assert inputs["text"] == inputs["maybe"] == text


def test_every_way_to_write_inputs_gives_the_same():
    expected = {"count": 3, "dry_run": True, "level": "2", "where": "12", "tags": ["a"]}
    assert (
        read("count=3", "dry-run=Yes", "level=2", "where=12", 'tags=["a"]')
        == read("--count", "3", "--dry-run", "--level=2", "--where", "12", '--tags=["a"]')
        == read(json.dumps(expected))
    )


@given(
    st.lists(
        st.text() | st.sampled_from(["count=", "--count", "{", '{"count": NaN}', "count=1e400", "tags=" + "[" * 5000])
    )
)
def test_any_words_give_inputs_or_an_error_that_explains(words):
    try:
        assert isinstance(read(*words)["count"], int)
    except InvalidInput as error:
        assert str(error)


def test_an_input_given_twice_is_refused():
    with pytest.raises(InvalidInput, match="count is given twice"):
        read("count=1", "count=2")
