"""Dates and numbers as spreadsheets write them."""

import csv
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic import InvalidInput
from atomic.authoring.inputs import Parameter
from atomic.batch.reading import read_rows


def column(kind, *cells, separator=","):
    """Each cell's value, or the text of its refusal."""
    inputs = [Parameter("n", int), Parameter("x", kind)]
    with open("rows.CSV", "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("n", "x"), *enumerate(cells)])
    rows = [row for _, row in read_rows("rows.CSV", inputs, False)]
    return [str(row) if isinstance(row, InvalidInput) else inputs[1].accept(row["x"]) for row in rows]


@pytest.mark.parametrize(
    ("kind", "cells", "value"),
    [
        (date, ["2025/01/20", "20.01.2025", "1/20/2025", "2025-1-20", "20-Jan-2025"], date(2025, 1, 20)),
        (date | None, ["January 20th, 2025", "20 Jan. 2025", "2025-01-20 00:00:00"], date(2025, 1, 20)),
        (date, ["03/03/2025"], date(2025, 3, 3)),
        (datetime, ["1/20/2025 2:30 PM", "20.01.2025 14:30", "2025-01-20 14:30:00"], datetime(2025, 1, 20, 14, 30)),
        (time, ["12:05 am", "0:05", "00:05:00"], time(0, 5)),
        (float, ["1,200.75", "1.200,75", "1 200,75", "1'200.75", "1200,75", "1.20075E+03"], 1200.75),
        (Decimal, ["1,200.75", "1200.75"], Decimal("1200.75")),
        (int, ["1,200", "1,200.00", "+1200", "01200"], 1200),
        (int, ["1,200,000", "1.200.000", "12,00,000"], 1_200_000),
        (float, ["1.234"], 1.234),
        (str, ["20.01.2025"], "20.01.2025"),
        (float | str, ["1,200.75"], "1,200.75"),
    ],
)
def test_a_cell_with_one_meaning_is_read(kind, cells, value):
    assert [column(kind, cell)[0] for cell in cells] == [value] * len(cells)


@pytest.mark.parametrize(
    ("kind", "cell", "separator", "cause"),
    [
        (date, "01/02/2025", ",", "day or the month first. Write 2025-02-01 or 2025-01-02"),
        (date, "20/01/25", ",", "which part is the year"),
        (float, "1,200", ",", "may mark thousands"),
        (Decimal, "1.200", ";", "may mark thousands"),
        (int, "1.000", ";", "may mark thousands"),
    ],
)
def test_a_cell_with_two_meanings_is_refused_with_the_cause(kind, cell, separator, cause):
    assert cause in column(kind, cell, separator=separator)[0]


@pytest.mark.parametrize(
    ("kind", "cell"),
    [(date, "31/02/2025"), (date, "20/01/2025 14:30"), (float, "1,20,0"), (int, "1.234"), (float, "e5")],
)
def test_a_cell_with_no_meaning_is_refused(kind, cell):
    with pytest.raises(InvalidInput, match="expected"):
        column(kind, cell)


def test_other_cells_of_the_column_settle_the_meaning_unless_they_disagree():
    assert column(date, "01/02/2025", "20/02/2025")[0] == date(2025, 2, 1)
    assert column(date, "01/02/2025", "02/20/2025")[0] == date(2025, 1, 2)
    assert column(float, "1.234", "0,25") == [1234, 0.25]
    assert "day or the month" in column(date, "01/02/2025", "20/02/2025", "02/20/2025")[0]
    assert "with the day first" in column(date, "01/02/2025", *["20/02/2025"] * 1000, "02/20/2025")[-1]


@given(st.lists(st.dates(date(1900, 1, 1)), min_size=1), st.sampled_from(["%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"]))
def test_a_date_is_never_misread(dates, form):
    for meant, read in zip(dates, column(date, *(each.strftime(form) for each in dates)), strict=True):
        assert read == meant or (meant.day <= 12 and "day or the month" in read)


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.integers(0, 4), st.sampled_from([",.", ".,", " ,"]))
def test_a_number_is_never_misread(integers, places, marks):
    numbers = [Decimal(each).scaleb(-places) for each in integers]
    cells = [f"{each:,f}".translate(str.maketrans(",.", marks)) for each in numbers]
    for meant, read in zip(numbers, column(Decimal, *cells, separator=";"), strict=True):
        assert read == meant or "may mark thousands" in read


def test_json_lines_take_whole_floats_as_integers_and_name_a_comment():
    Path("rows").write_text('// From pandas\n{"n": 17.0}\n{"n": 1.5}\n')
    comment, whole, broken = (row for _, row in read_rows("rows", [Parameter("n", int)], False))
    assert "no comments" in str(comment)
    assert (repr(whole["n"]), broken["n"]) == ("17", 1.5)
