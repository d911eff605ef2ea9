import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.evals.expected import matches
from atomic.evals.figures import TrialResult, compare, figures_of
from atomic.evals.statistics import holm, sign_test, wilson_interval


def test_intervals_and_tests_agree_with_scipy_and_statsmodels():
    from scipy.stats import binomtest  # They load slowly, so only this test pays for them.
    from statsmodels.stats.multitest import multipletests
    from statsmodels.stats.proportion import proportion_confint

    @given(st.integers(1, 5000), st.floats(0, 1), st.lists(st.floats(0, 1), min_size=1, max_size=8))
    def agree(cases, rate, p_values):
        whole = round(rate * cases)
        theirs = binomtest(whole, cases)
        assert wilson_interval(whole, cases) == pytest.approx(tuple(theirs.proportion_ci(method="wilson")), abs=1e-12)
        assert sign_test(whole, cases - whole) == pytest.approx(theirs.pvalue, rel=1e-6, abs=1e-200)
        fraction = rate * cases
        assert wilson_interval(fraction, cases) == pytest.approx(proportion_confint(fraction, cases, method="wilson"))

    agree()
    for p_values in ([0.01, 0.04, 0.03], [0.5, 0.5, 0.001, 0.2], [0.7]):  # Each call collects garbage, which is slow.
        assert holm(p_values) == pytest.approx(list(multipletests(p_values, method="holm")[1]))


def trials(variant, marks, repeat=1):
    outcomes = {"+": "passed", "-": "failed", "?": "outage"}
    once = [TrialResult(str(case), "", variant, outcomes[mark], cost=1.0) for case, mark in enumerate(marks)]
    return once * repeat


def test_repeats_make_neither_an_interval_narrower_nor_a_verdict_surer():
    once, often = (trials("a", "++++-", repeat) + trials("b", "-----", repeat) for repeat in (1, 50))
    assert figures_of(once, "a").interval == figures_of(often, "a").interval
    assert compare(once, ["a", "b"]) == compare(often, ["a", "b"])
    assert "too few to tell" in str(compare(often, ["a", "b"])[0])


def test_six_cases_can_show_that_one_of_two_variants_is_better_and_not_one_of_three():
    found = trials("a", "------") + trials("b", "++++++") + trials("c", "------")
    assert [each.winner for each in compare(found, ["a", "b"])] == ["b"]
    assert [each.winner for each in compare(found, ["a", "b", "c"])] == [None] * 3


def test_an_outage_is_in_neither_the_rate_nor_the_comparison():
    found = trials("a", "+-??") + trials("b", "++++")
    figures = figures_of(found, "a")
    assert (figures.trials, figures.pass_rate, figures.cost_per_pass, figures.outages) == (2, 0.5, 2.0, 2)
    assert compare(found, ["a", "b"])[0].cases == 2


@pytest.mark.parametrize(
    ("result", "right", "wrong"),
    [
        ("bug\n", " bug", "bugs"),
        ("a\nb", "a\r\nb", "a b"),
        ("007", "007", 7),
        ("7", 7, 8),
        (True, "TRUE", 1),
        (1200, "1200.0", "1201"),
        (0.1 + 0.2, "0,30", "0.31"),
        ({"kind": "bug", "why": "x"}, '{"kind": "bug"}', {"kind": "bug", "size": 1}),
        ([1, 2], "[1, 2]", [1]),
    ],
)
def test_an_expected_value_is_read_as_its_result_is_typed(result, right, wrong):
    assert matches(result, right)
    assert not matches(result, wrong)
    assert not matches(None, right)
