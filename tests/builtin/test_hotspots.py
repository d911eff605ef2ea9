import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.builtin.hotspot_measures import depths
from atomic.testing import Failure, call, serve_model, structured
from tests.support import finish

NESTED = "def f():\n    if a:\n        if b:\n            go()\n"
FOUND = structured({"summary": "It adds.", "problems": [{"line": 2, "problem": "It is deep.", "fix": "Return early."}]})
RANKED = structured({"priorities": [{"path": "src/hot.py", "action": "Flatten f.", "why": "It changes most."}]})


@pytest.fixture
def history(git):
    Path("src").mkdir()
    Path("src/old.py").write_text(NESTED)
    Path("calm.go").write_text("package a\n")
    git("""git init -qb main; git add .; git commit -qm a
        for n in 1 2; do for f in src/old.py uv.lock README.md; do echo "x$n" >> $f; done
        git add .; git commit -qm b; done
        git mv src/old.py src/hot.py; git commit -qm move""")


async def measured(runtime, **inputs):
    return [(spot.path, spot.changes) for spot in (await finish(runtime, "hotspots", inputs)).unwrap().hotspots]


def test_with_no_model_it_prints_the_measured_part_and_what_a_model_would_add(cli, history):
    text = cli("run", "hotspots", cwd="src").stdout
    assert "██████████ 100        3          12       6  src/hot.py" in text
    assert "atomic login" in " ".join(text.split())
    assert [spot["path"] for spot in cli.json("run", "hotspots")["result"]["hotspots"]] == ["src/hot.py", "calm.go"]


def test_with_a_model_read_only_agents_review_and_a_last_stage_ranks(cli, history, monkeypatch):
    with serve_model({"Review the file*": [call("read", path="src/hot.py"), FOUND], "*": [RANKED]}) as server:
        monkeypatch.setenv("ATOMIC_MODEL", server.write_models_json("openai-completions"))
        text = cli("run", "hotspots", cwd="src").stdout
    assert "Line 2: It is deep. Fix: Return early." in text
    assert "Fix first\n  1. src/hot.py: Flatten f." in text
    assert not {"write", "edit", "bash"} & {tool["function"]["name"] for b in server.bodies for tool in b["tools"]}


async def test_a_review_that_fails_is_named_and_loses_nothing_else(scripted, history):
    async with scripted({"review calm.go": [Failure(400)], "review *": [FOUND], "rank": [RANKED]}) as runtime:
        report = (await finish(runtime, "hotspots")).unwrap()
    assert [bool(spot.review) for spot in report.hotspots] == [True, False]
    assert report.notes[0].startswith("calm.go was not reviewed")


async def test_inputs_narrow_the_files_and_the_history(runtime, history):
    assert await measured(runtime, path="src") == [("src/hot.py", 3)]
    assert await measured(runtime, commits=2, top=1) == [("src/hot.py", 1)]


async def test_only_code_that_people_wrote_counts_whatever_its_name(runtime, git):
    names = ["1 two.py", "R100", "new\nline.c", "中文.rs", " -rf", os.fsdecode(b"caf\xe9.py"), ":(top)*.js"]
    for name in [*names, "made.py", "gone.py", "a.min.js"]:
        Path(name).write_text(NESTED)
    Path("blob.bin").write_bytes(b"\0\1")
    Path(".gitattributes").write_text("made.py linguist-generated\n")
    git("git init -q; ln -s R100 link.py; git add .; git commit -qm a; rm gone.py")
    report = (await finish(runtime, "hotspots")).unwrap()
    assert sorted(spot.path for spot in report.hotspots) == sorted(names)
    assert "'new\\nline.c'" in str(report)


async def test_a_shallow_clone_says_so(runtime, history, git):
    git('git clone -q --depth 1 "file://$PWD" clone')
    assert "shallow" in str((await finish(runtime, "hotspots", {"path": "clone"})).unwrap())


async def test_no_repository_is_an_error_without_a_traceback_and_an_empty_one_has_no_hotspots(runtime, git):
    run = await finish(runtime, "hotspots")
    assert ("is not in a git repository" in run.error.message, run.traceback) == (True, None)
    git("git init -q")
    assert "found no commits" in str((await finish(runtime, "hotspots")).unwrap())


@given(st.lists(st.booleans()), st.sampled_from(["\t", "  ", "   ", "    "]), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_depth_is_the_same_in_any_style_of_indentation(moves, indent, newline):
    levels = [0]
    for deeper in moves:
        levels.append(levels[-1] + 1 if deeper else levels[-1] // 2)
    assert depths(newline.join(indent * level + "x" for level in levels).encode()) == levels
