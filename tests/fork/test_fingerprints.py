import dataclasses
import functools
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.builtin.shared import numbered
from atomic.fork.fingerprints import UNKNOWN, Fingerprints, values_differ
from atomic.journal.folders import Folders


@dataclasses.dataclass
class Box:
    inside: object


def fingerprint(value):
    return Fingerprints().of_call(lambda: value, (), {})


VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.sampled_from([Path("a"), Path("b")]),
    lambda inner: st.lists(inner, max_size=3) | inner.map(Box) | inner.map(lambda value: {"key": value}),
    max_leaves=5,
)


@given(VALUES, VALUES)
def test_captured_values_have_one_fingerprint_exactly_if_they_are_equal(first, second):
    assert (fingerprint(first) == fingerprint(second)) == (first == second)


@pytest.mark.parametrize(
    "make",
    [re.compile, logging.getLogger, lambda word: Path(word).read_text, lambda word: functools.partial(print, word)],
)
def test_a_librarys_objects_are_told_apart(make):
    assert fingerprint(make("a")) == fingerprint(make("a")) != fingerprint(make("b"))


def test_a_fingerprint_is_the_same_in_every_process():
    Path("tool.py").write_text(
        "import attrs, enum, pydantic\n"
        "from atomic.fork.fingerprints import Fingerprints\n"
        "WORDS = {'a', 'b', 'c', 'd'}\n"
        "Level = enum.Enum('Level', 'low high')\n"
        "@attrs.frozen\nclass Point:\n    x: int = 1\n"
        "class Model(pydantic.BaseModel):\n    a: int\n    b: int\n    c: int\n"
        "MODEL = Model(a=1, b=2, c=3)\n"
        "def tool(word):\n    return word in WORDS or word in {'e', 'f', 'g'} or tool(Point(Level.low), MODEL)\n"
        "print(Fingerprints().of_call(tool, (Point(), [{'h', 'i', 'j'}]), {}))"
    )
    runs = (subprocess.check_output([sys.executable, "tool.py"], env={"PYTHONHASHSEED": seed}) for seed in "12")
    (printed,) = set(runs)
    assert UNKNOWN.encode() not in printed


def test_a_loop_that_captures_an_ever_longer_list_gives_up_instead_of_going_quadratic():
    prints, seen = Fingerprints(), []
    for _ in range(500):
        seen.append("x" * 1000)
        last = prints.of_call(lambda: seen, (), {})
    assert UNKNOWN in last


def test_values_are_told_apart_from_code():
    def made(source, value):
        return Fingerprints().of_call(eval(f"lambda value: {source}")(value), (), {})

    first = made("lambda: value", Box(1))
    assert values_differ(first, made("lambda: value", Box(2)))
    edited = made("lambda: [value]", Box(1))
    assert (edited != first, values_differ(first, edited)) == (True, False)


def test_a_captured_functions_code_counts():
    assert fingerprint(lambda: 1) != fingerprint(lambda: 2)


def test_an_upgrade_of_atomic_changes_no_fingerprint(monkeypatch):
    def prints():
        return Fingerprints().of_call(numbered, (), {}), fingerprint(numbered), fingerprint(lambda: numbered([]))

    before = prints()
    monkeypatch.setattr(numbered, "__code__", numbered.__code__.replace(co_varnames=("renamed",)))
    assert prints() == before


@pytest.mark.parametrize("wrap", [str, Path, Box, lambda path: {"nested": [f"See {path}."]}, lambda path: [Path(path)]])
def test_the_paths_of_a_runs_folders_do_not_count(wrap):
    def in_folder(folder, name):
        value = wrap(f"{folder}/{name}")
        return Fingerprints(None, lambda: Folders({"tree": folder})).of_call(lambda: value, (), {})

    assert in_folder("/one", "a") == in_folder("/other", "a") != in_folder("/other", "b")
