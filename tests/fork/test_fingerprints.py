import dataclasses
import functools
import logging
import os
import re
import shelve
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.fork.fingerprints import UNKNOWN, Fingerprints, likely_writes, may_write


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
    assert printed.strip() != UNKNOWN.encode()


def test_a_loop_that_captures_an_ever_longer_list_gives_up_instead_of_going_quadratic():
    prints, seen = Fingerprints(), []
    for _ in range(500):
        seen.append("x" * 1000)
        last = prints.of_call(lambda: seen, (), {})
    assert last == UNKNOWN


def save(path):
    path.write_text("")


def download():
    from urllib.request import urlretrieve

    urlretrieve("file:a", "b")


def parse():
    import json

    return json.loads("1")


@pytest.mark.parametrize(
    ("function", "writes"),
    [
        (lambda: 1, "no"),
        (len, "no"),
        (parse, "no"),
        (Path("a").exists, "no"),
        (lambda: Box(re.compile("a")), "no"),
        (lambda: [each(Path("a")) for each in (print, max)], "no"),
        (functools.partial(save, Path("a")), "likely"),
        (Path("a").write_text, "likely"),
        (subprocess.run, "likely"),
        (os.remove, "likely"),
        (lambda delete=os.remove: delete("a"), "likely"),
        (os.replace, "perhaps"),
        (download, "perhaps"),
        (shelve.DbfilenameShelf, "perhaps"),
        (lambda: tarfile.TarFile("a", "w"), "perhaps"),
        (lambda: Path("a").replace("b"), "perhaps"),
    ],
)
def test_a_tool_counts_as_harmless_only_if_all_that_it_calls_is_known(function, writes):
    recipe = Fingerprints().of_call(function, (), {})
    assert ("likely" if likely_writes(recipe) else "perhaps" if may_write(recipe) else "no") == writes
