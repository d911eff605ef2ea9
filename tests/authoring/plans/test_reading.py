import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.authoring.plans.reading import check_revision, load, parse
from atomic.values.errors import InvalidDefinition
from tests.authoring.plans.sample import PLAN, REVISED, node, write_plan


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["research.md"]', '["reserch.md"]', r"node 2 \(Implement\), inputs: 'reserch.md' is no handoff.*research.md"),
        ('["requirements.md"]', '["result.md"]', r"node 1 \(Research\), inputs: .*no earlier node's output"),
        ('["research.md"]', '"research.md"', r"node 2 \(Implement\), inputs: expected a list"),
        ('"result.md"', '"Research.md"', r"node 2 \(Implement\), output: .* taken by node 1 \(Research\)"),
        ('"result.md"', '"requirements.md"', r"output: .* taken by handoff 1"),
        ('"result.md"', '"../result.md"', r"node 2 \(Implement\), output: .* is a path"),
        ('cwd = "."', 'cwd = "gone"', "cwd: There is no folder"),
        ('"./requirements.md"', '"gone.md"', r"handoff 1 \(requirements.md\), source: There is no file"),
        ('"agent"', '"shell"', r"node 1 \(Research\), type"),
        ("instructions", "Instruction", "Instruction: there is no such field.*instructions"),
        ('"result.md"', '"result.md"\nparallel = true', "parallel: .*move it above"),
        ("[[handoffs]]", "[handoffs]", "double brackets"),
        ('cwd = "."', "cwd = .", "not valid TOML.*line 2"),
    ],
)
def test_a_mistake_is_named_by_its_node_and_field(old, new, message):
    with pytest.raises(InvalidDefinition, match=message):
        load(Path(write_plan(PLAN.replace(old, new))))


def test_paths_are_relative_to_the_file_however_it_was_saved(project):
    path = Path(write_plan(folder="plans"))
    clean = load(path)
    path.write_bytes(b"\xef\xbb\xbf" + PLAN.replace("\n", "\r\n").encode())
    assert load(path) == clean
    assert (clean.cwd, clean.handoffs) == (project / "plans", {"requirements.md": b"Be fast."})


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (REVISED.replace("Study", "Skip"), "'Research' has finished"),
        (REVISED.replace('cwd = "."', 'cwd = "/"'), "cwd"),
        (REVISED.replace("./requirements.md", "~/secret"), "handoffs"),
        (PLAN + node("Escape", agent="claude"), r"node 3 \(Escape\), agent"),
    ],
)
def test_a_revision_keeps_finished_nodes_and_gains_no_reach(candidate, message):
    with pytest.raises(InvalidDefinition, match=message):
        check_revision(parse(PLAN), candidate, {"research.md"}, "It")


values = st.recursive(st.text() | st.integers() | st.booleans(), st.lists, max_leaves=4).map(json.dumps)
lines = PLAN.splitlines()


@given(st.dictionaries(st.integers(0, len(lines) - 1), values | st.text(), max_size=3), st.binary(max_size=2))
def test_any_damage_gives_a_sound_plan_or_a_message(tmp_path_factory, edits, tail):
    damaged = [f"{line.partition('=')[0]}= {edits[at]}" if at in edits else line for at, line in enumerate(lines)]
    path = Path(write_plan(folder=tmp_path_factory.mktemp("plan")))
    path.write_bytes("\n".join(damaged).encode() + tail)
    with contextlib.suppress(InvalidDefinition):
        plan = parse(load(path).text)
        known = set(plan.sources)
        for each in plan.nodes:
            assert known >= set(each.inputs) and each.output not in known and Path(each.output).name == each.output
            known.add(each.output)
