"""Every later version must open a journal that version 1 wrote, and resume its runs."""

import contextlib
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import atomic
from atomic.testing import ScriptedModel
from tests.support import file_effects

FIXTURES = Path(__file__).parent / "fixtures"
RESULT = "['a', 'b'] Verdict(ok=True) 20 January Shipped."


@pytest.fixture
def ids(journal):
    """Puts the old journal in place, and gives its runs' ids by their keys."""
    shutil.copy(FIXTURES / "journal-v1.sqlite", journal)
    shutil.copy(FIXTURES / "v1_flow.py", ".")
    with contextlib.closing(sqlite3.connect(journal)) as database:
        return dict(database.execute("select key, run_id from runs"))


async def test_its_runs_can_be_read(ids, journal):
    async with atomic.open_runtime(journal=journal) as runtime:
        runs = {key: await runtime.get_run(run_id) for key, run_id in ids.items()}
        assert [runs[key].status for key in ("finished", "waiting", "crashed")] == ["completed", "waiting", "crashed"]
        assert (runs["finished"].result, runs["finished"].usage.tokens) == (RESULT, 360)
        assert runs["waiting"].awaiting_input[0].message == "Ship it?"


@pytest.mark.parametrize("key", ["waiting", "crashed"])
async def test_an_unfinished_run_goes_on_and_repeats_nothing(ids, journal, project, key):
    model = ScriptedModel(["Shipped."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        if key == "waiting":
            await runtime.answer(ids[key], True)
        await runtime.resume(ids[key], cwd=str(project))
        assert (await runtime.wait(ids[key])).unwrap() == RESULT
    assert file_effects() == ["ship"]
    [request] = model.requests
    assert [request.messages[at].text for at in (0, -1)] == ["Review it.", "Write a note."]


def test_it_is_small_and_names_no_real_folder():
    content = (FIXTURES / "journal-v1.sqlite").read_bytes()
    assert len(content) < 200_000
    assert not re.search(rb"/(tmp|var|private|root|Users|work)/", content)
