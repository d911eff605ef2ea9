"""The benchmarks do their work and judge it rightly. Nothing here is timed."""

import xml.etree.ElementTree as ElementTree

import attrs
import pytest

from benchmarks import evals, page, probe, rounds, trials
from benchmarks.atomic.features import through_each
from benchmarks.catalog import WORKLOADS
from benchmarks.chart import chart
from benchmarks.systems import ATOMIC
from benchmarks.tables import LAYOUTS, table

SIZES = {
    "control": 1,
    "status": 60,
    "slow-disk": 10,
    "soak": 10,
    "streams": 2,
    "files": 10,
    "app-graph": 30,
    "app-chat": 7,
}
IN_PYTHON_ONLY = ["stages", "maps", "output", "children"]
"""They go through the other ways by the same code as a conversation and gates do."""
OWN = [each for each in WORKLOADS.values() if each.group in ("agent", "peers", "alone", "shapes")]
OWN = [each for each in OWN if each.target.removeprefix("features:") not in IN_PYTHON_ONLY]
DISTINCT = {(each.target, each.first): each for each in reversed(OWN)}.values()


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(trials, "CACHE", tmp_path)


@pytest.mark.workloads
@pytest.mark.parametrize("workload", DISTINCT, ids=lambda each: each.name)
def test_atomic_does_the_work_and_gives_every_figure(workload):
    figures = trials.trial(workload, ATOMIC, SIZES.get(workload.name, 3))

    assert figures.keys() >= {row.key for row in workload.rows}


@pytest.mark.workloads
@pytest.mark.parametrize("feature", IN_PYTHON_ONLY)
async def test_a_feature_does_its_work(feature):
    assert (await through_each(feature, 3, ["python"])).keys() == {"python"}


@pytest.mark.parametrize("ran", [[0, 1], [0, 1, 1, 2], [0, 1, 1]])
def test_a_step_that_is_skipped_or_repeated_is_noticed(ran):
    work = probe.Work()
    work.done = ran

    with pytest.raises(AssertionError, match="The work was not done"):
        work.check(3)


def test_a_trial_that_fails_gives_no_figure():
    broken = attrs.evolve(WORKLOADS["seq"], target="steps:resume")

    assert rounds.measure(broken, [], 2, (3,)) == ({}, False)


def samples(key, **systems):
    return {name: [{key: value} for value in values] for name, values in systems.items()}


RESULTS = {
    "seq": samples("rate", atomic=[300, 500, 400], dbos=[100, 100, 100], langgraph=[90, 10, 200]),
    "recover": samples("new_work_ms", atomic=[200], dbos=[400], langgraph=[100]),
    "long": samples("ms", **{"1000": [9], "10000": [1], "100000": [2]}),
}


def test_ratios_are_over_the_best_peer_whichever_way_is_better():
    _, _, seq, recover = table(RESULTS, "peers").splitlines()

    assert seq.endswith("| 4.00× (3.00–5.00) | 1×, met |")
    assert recover.endswith("| 0.50×, **LangGraph wins** | 2×, **missed** |")


def test_a_cost_that_grows_faster_than_its_job_is_a_miss():
    assert table(RESULTS, "shapes").endswith("| 2.00× | 1.3×, **missed** |")


def test_the_chart_shows_the_best_peer():
    words = [each.text for each in ElementTree.fromstring(chart(RESULTS))]

    assert {"Atomic 400", "DBOS 100", "4.0×", "LangGraph 100", "0.5×"} <= set(words)


def test_the_pages_have_one_place_for_every_table_and_keep_their_own_words():
    sections = {name: f"The {name} section." for name in [*LAYOUTS, "machine"]}

    once = page.rewritten("".join(each.read_text() for each in page.PAGES), sections)

    assert all(once.count(text) == 1 for text in sections.values())
    assert "### What each figure includes" in once
    assert page.rewritten(once, sections) == once


@pytest.mark.workloads
def test_more_trials_of_an_eval_leave_no_more_files():
    assert evals.growth(1)["newEntries"] == evals.growth(4)["newEntries"]
