import collections
import dataclasses
import json
import subprocess
from typing import NamedTuple

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.journal.codec import Codec, plain
from atomic.journal.failures import error_of, failure_of
from atomic.values import limits
from atomic.values.errors import NotStorable
from atomic.values.records import dump, load
from atomic.values.secrets import error_text


@attrs.frozen
class Doubled:
    number: int = attrs.field(converter=lambda number: 2 * number)


class Pair(NamedTuple):
    left: object
    right: object


class Model(pydantic.BaseModel):
    names: tuple[str, ...]


keys = st.none() | st.booleans() | st.integers() | st.text(st.characters()) | st.just("$") | st.binary() | st.dates()
leaves = (
    keys
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.datetimes()
    | st.timedeltas()
    | st.uuids()
    | st.decimals(allow_nan=False)
    | st.builds(Doubled, st.integers())
    | st.builds(Model, names=st.tuples(st.text()))
    | st.builds(collections.Counter, st.text())
)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner) | st.builds(Pair, inner, inner),
    max_leaves=8,
)


@given(values)
def test_a_value_comes_back_from_the_journal_with_its_types_and_shows_as_json(value):
    stored = load(dump(Codec().encode(value)))
    assert repr(Codec().decode(stored)) == repr(value)
    json.dumps(plain(stored), allow_nan=False)


def test_a_workflows_class_is_found_whatever_its_module_is_called_next_time():
    stored = Codec(globals()).encode([Doubled(1), {3, 1}])
    assert Codec({"__name__": "other", "Doubled": Doubled}).decode(stored) == [Doubled(1), {1, 3}]
    with pytest.raises(NotStorable, match="Doubled"):
        Codec({"__name__": "other"}).decode(stored)


class Patch(pydantic.BaseModel):
    name: str = ""
    email: str | None = None
    _seen: int = 0


class Link(pydantic.BaseModel):
    url: pydantic.HttpUrl


@dataclasses.dataclass
class Derived:
    number: int

    def __post_init__(self):
        self.double = 2 * self.number


@attrs.frozen(cache_hash=True)
class Hashed:
    number: int


def test_a_record_keeps_the_state_that_is_not_in_its_fields():
    patch = Patch(name="a")
    patch._seen = 3
    values = [patch, Derived(2), Hashed(1), Link(url="http://a.test"), pydantic.RootModel[list[int]]([1]), set("cabd")]
    again = Codec().decode(load(dump(Codec().encode(values))))
    assert again == values
    assert (again[0].model_dump(exclude_unset=True), again[0]._seen, again[1].double) == ({"name": "a"}, 3, 4)
    assert (hash(again[2]), list(again[5])) == (hash(values[2]), list("abcd"))


@given(
    st.lists(
        keys | st.floats(allow_nan=False, allow_infinity=False) | st.tuples() | st.dictionaries(keys, keys), min_size=20
    )
)
def test_a_large_collection_keeps_its_types_too(value):
    assert repr(Codec().decode(load(dump(Codec().encode(value))))) == repr(value)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(NotStorable, match="itself"):
        Codec().encode(loop)


class NeedsASocket(Exception):
    def __init__(self):
        self.socket = object()

    def __str__(self):
        return f"broken {type(self.socket).__name__}"


def invalid_model():
    try:
        Model(names=1)
    except pydantic.ValidationError as error:
        return error


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (FileNotFoundError(2, "No such file", "a.txt"), ["errno", "filename"]),
        (KeyError("a"), ["args"]),
        (subprocess.CalledProcessError(3, ["git"], b"out"), ["returncode", "output"]),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), ["start"]),
        (json.JSONDecodeError("bad", "{", 1), ["pos"]),
        (ExceptionGroup("two", [KeyError(1), OSError()]), ["message"]),
        (NeedsASocket(), []),
    ],
)
def test_an_error_comes_back_with_its_class_text_and_attributes(error, kept):
    failure = failure_of(error, Codec())
    failure.exception = load(dump(failure.exception))
    again = error_of(failure, Codec(), 0)
    assert isinstance(again, type(error))
    assert [str(again), *(getattr(again, name) for name in kept)] == [
        str(error),
        *(getattr(error, name) for name in kept),
    ]


def test_an_error_written_in_another_language_is_still_caught_by_its_own_class():
    again = error_of(failure_of(error := invalid_model(), Codec()), Codec(), 0)
    assert isinstance(again, pydantic.ValidationError)
    assert again.errors() == error.errors(include_url=False)


@given(st.text(st.characters(), max_size=5), st.integers(0, 30_000))
def test_error_text_is_bounded_and_keeps_its_end(piece, count):
    kept = error_text(piece * count + " the end")
    assert len(kept.encode()) <= limits.ERROR_TEXT_CHARACTERS
    assert kept.endswith(" the end")
