import hashlib
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic import InvalidInput
from atomic.journal.addresses import address_of, escape, matches, parse


def placed(names):
    return [(name, f"stage:{hashlib.md5(str(depth).encode()).hexdigest()[:16]}") for depth, name in enumerate(names)]


def by_recursion(segments, names):
    if not segments:
        return not names
    if segments[0] == "**":
        return any(by_recursion(segments[1:], names[skip:]) for skip in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], segments[0]) and by_recursion(segments[1:], names[1:])


any_names = st.lists(st.text(min_size=1, max_size=12), min_size=1, max_size=4)
globs = st.text("ab*", min_size=1, max_size=5).filter(lambda text: "**" not in text)


@given(st.lists(globs | st.just("**"), min_size=1, max_size=4), st.lists(st.text("ab", min_size=1), min_size=1))
def test_matching_agrees_with_its_plain_definition(segments, names):
    assert matches(segments, placed(names)) == by_recursion(segments, names)


@given(globs, st.text("ab", min_size=1, max_size=5))
def test_a_star_matches_within_one_name(glob, name):
    assert matches([glob], placed([name])) == fnmatchcase(name, glob)


@given(any_names)
def test_a_steps_own_address_matches_it_and_not_its_namesake(names):
    path = placed(names)
    run, segments = parse(address_of("run", path))
    assert run == "run" and matches(segments, path) and matches(["**"], path) and matches([path[-1][1]], path)
    assert not matches(segments, [*path[:-1], (names[-1], "stage:0000000000000000")])


@given(any_names, any_names)
def test_escaped_names_match_only_themselves(names, others):
    assert matches([escape(name) for name in names], placed(others)) == (names == others)


def test_a_pattern_made_to_backtrack_is_still_answered():
    assert not matches(["**"] * 100 + ["*a" * 200 + "b"], placed(["a" * 500] * 5))


@pytest.mark.parametrize("address", ["workflow:run", "workflow:/a", "workflow:run//a", "workflow:r/a**", "w" * 2000])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InvalidInput):
        parse(address)
