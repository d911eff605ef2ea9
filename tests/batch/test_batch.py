import csv
import enum
import json
from pathlib import Path
from typing import Literal

import attrs
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from atomic import Budget, InvalidInput, open_runtime, run_batch, workflow
from atomic.authoring.inputs import Parameter
from atomic.batch import runner as batch_runner
from atomic.batch.reading import read_rows
from atomic.testing import Failure, ScriptedModel


@attrs.frozen
class Doubled:
    number: int


@workflow
async def double(ctx, n: int) -> Doubled:
    async def effect():
        ctx.deps.append(n)

    await ctx.tool("effect", effect)
    return Doubled(n * 2)


@workflow
async def chat(ctx, n: int):
    await ctx.task("one", "One.")
    await ctx.task("two", "Two.")


@workflow
async def ticket(ctx, ticket_id: int, text: str, depth: Literal["quick", "deep"] = "quick", urgent: bool = False):
    pass


def numbers(*values):
    return [{"n": n} for n in values]


def read(text, ignore_extra=False):
    Path("rows").write_bytes(text.encode())
    return [ticket.check_inputs(row) for _, row in read_rows("rows", ticket.inputs, ignore_extra)]


@pytest.fixture
def batch(journal, effects):
    return lambda flow, rows, **options: run_batch(flow, rows, journal=journal, deps=effects, **options)


async def test_equal_rows_each_run_once_and_come_back_typed_on_a_second_call(batch, effects):
    first, second = [await batch(double, iter(numbers(1, 1, 2))) for _ in range(2)]
    assert [run.result for run in second.runs] == [Doubled(2), Doubled(2), Doubled(4)]
    assert (first.earlier, second.earlier, second.completed, sorted(effects)) == (0, 3, True, [1, 1, 2])


async def test_a_named_batch_runs_only_its_new_rows_and_starting_over_lasts(batch, effects):
    await batch(double, numbers(1, 2), name="b")
    await batch(double, numbers(3, 2, 1), name="b")
    assert sorted(effects) == [1, 2, 3]
    for _ in range(2):
        effects.clear()
        await batch(double, numbers(1), name="b", fresh=True)
        await batch(double, numbers(1, 2), name="b")
        assert effects == [1, 2]


async def test_a_slow_row_holds_up_no_other_and_results_keep_their_order(batch, effects, monkeypatch):
    monkeypatch.setattr(batch_runner, "_MOST_HELD", 2)
    last, at_once = trio.Event(), set()

    @workflow
    async def uneven(ctx, n: int):
        async def work():
            at_once.add(n)
            effects.append(len(at_once))
            last.set() if n == 9 else await (last.wait() if n == 0 else trio.sleep(0))
            at_once.remove(n)

        await ctx.tool("work", work)
        return n

    seen = []
    result = await batch(uneven, numbers(*range(10)), concurrency=2, on_run=lambda *pair: seen.append(pair))
    assert [(row, run.result) for row, run in seen] == list(enumerate(range(10), 1))
    assert (max(effects), result.runs) == (2, [])


async def test_a_failure_or_a_gate_stops_no_other_row_and_a_failed_row_is_retried_only_when_asked(batch, journal):
    @workflow
    async def mixed(ctx, n: int):
        if n == 1:
            await ctx.tool("read", Path("needed").read_text)
        return n != 2 or await ctx.ui.confirm("Go?")

    first = await batch(mixed, numbers(1, 2, 3), concurrency=1)
    assert [run.status for run in first.runs] == ["failed", "waiting", "completed"]
    Path("needed").touch()
    async with open_runtime(journal=journal) as runtime:
        await runtime.answer(first.runs[1].run_id, True)
    assert (await batch(mixed, numbers(1, 2, 3))).statuses == {"failed": 1, "completed": 2}
    assert (await batch(mixed, numbers(1, 2, 3), retry_failed=True)).completed


async def test_the_budget_is_a_total_across_rows_and_calls_and_no_request_starts_past_it(batch):
    model = ScriptedModel(lambda _request: "Said.")
    for _ in range(2):
        spent = await batch(chat, numbers(1, 2, 3), model=model, concurrency=1, budget=Budget(tokens=300))
        assert (len(model.requests), spent.usage.tokens) == (3, 360)
        assert spent.statuses == {"completed": 1, "blocked": 1, "pending": 1}
    assert (await batch(chat, numbers(1, 2, 3), model=model, budget=Budget(tokens=720))).completed
    assert len(model.requests) == 6


async def test_a_cost_budget_refuses_a_model_without_a_price(batch):
    model = ScriptedModel([], price=None)
    assert "price" in (await batch(chat, numbers(1), model=model, budget=Budget(cost=1))).stopped
    assert model.requests == []


async def test_a_duration_budget_quits_the_rows_at_work(batch):
    @workflow
    async def endless(ctx, n: int):
        await ctx.tool("wait", trio.sleep_forever)

    result = await batch(endless, numbers(1, 2), concurrency=1, budget=Budget(duration=0.2))
    assert (result.statuses, "duration" in result.stopped) == ({"paused": 1, "pending": 1}, True)


async def test_a_row_waits_out_a_rate_limit(batch, autojump_clock):
    autojump_clock.autojump_threshold = 0.05
    model = ScriptedModel([Failure(429, retry_after=600), "One.", "Two."])
    assert (await batch(chat, numbers(1), model=model)).completed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('ticket_id,text\n1,"a\nb"\nx,c\n', r"Row 2 \(line 4\): Input ticket_id: expected an integer, got 'x'"),
        ("ticket_id,text\n,a\n", "Row 1 .*ticket_id is required"),
        ("ticket_id,text\n1,a,b\n", "Row 1 .*Column 3 has a value and no name"),
        ('ticket_id,text\n1,"a\n2,b\n', r"Row 1 \(line 2\).*quote"),
        ("ticket_id,text,dept\n", "Column 3, 'dept'.*depth"),
        ("ticket_id,text,Text\n", "two columns for the input text"),
        ("text\na\n", "no column for the required input ticket_id"),
        ("1,a\n", "header that names an input"),
        ("ticket_id;text\n1.000;a\n", "may mark thousands"),
        ('{"ticket_id": 1, "text": "a"}\n\n{"ticket_id": 2\n[]', r"(?s)Row 2 \(line 3\).*JSON.*Row 3 .*object"),
        ('{"ticket_id": "1", "text": "a"}', "Row 1 .*Input ticket_id"),
        ('[{"ticket_id": 1}]', "one JSON array"),
        ("ticket_id,text\n1,caf\udce9\n", "not UTF-8"),
    ],
)
async def test_a_bad_row_is_named_before_any_run_exists(batch, runtime, text, message):
    Path("rows").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(InvalidInput, match=message):
        await batch(ticket, "rows")
    assert await runtime.list_runs() == []


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffticket_id,text,depth,urgent\r\n7,007,deep,true\r\n",
        "Tickets, May\n\nTicket ID;Text;Depth;Urgent;\n;;;;\n7,0;007; Deep ;TRUE;\n\n",
        "ticket_id,text,depth,urgent,Remarks\n7.0,007,deep,true,Seen\n",
        "urgent\tdepth\ttext\tticketId\nyes\tdeep\t007\t 7\n",
        'ticket_id, text, depth, urgent\n7, "007", deep, true\n',
        '\ufeff\n{"ticket_id": 7, "text": "007", "depth": "deep", "urgent": true}\r\n\r\n',
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(text):
    assert read(text) == [{"ticket_id": 7, "text": "007", "depth": "deep", "urgent": True}]


def cells(kind, *texts):
    Path("rows").write_text("\n".join(["value", *texts]))
    parameter = Parameter("value", kind)
    return [parameter.accept(row["value"]) for _, row in read_rows("rows", [parameter], False)]


def test_a_lone_column_may_hold_its_own_name_and_a_repeated_header_is_no_row():
    assert cells(str, "a", "value", "b") == ["a", "value", "b"]
    assert len(read("ticket_id,text\n1,a\nticket_id,text\n2,b\n")) == 2


def test_numbers_and_choices_are_read_as_spreadsheets_write_them():
    level = enum.Enum("Level", {"low": "low"})
    assert cells(int | None, "007", "+5", "2.0") == [7, 5, 2]
    assert cells(float, ".5", "+1.5", "007", "5.") == [0.5, 1.5, 7, 5]
    assert cells(bool | None, "1", "0", "Y", "n") == [True, False, True, False]
    assert cells(level, "LOW") == [level.low]


async def test_a_new_default_neither_repeats_a_finished_row_nor_strands_a_waiting_one(batch, runtime, effects):
    def with_default(today):
        @workflow
        async def dated(ctx, n: int, day: str = today):
            await ctx.tool("effect", effects.append, n)
            return n == 1 or await ctx.ui.confirm("Go on?")

        return dated

    first = await batch(with_default("Monday"), numbers(1, 2))
    await runtime.answer(first.runs[1].run_id, True)
    assert ((await batch(with_default("Tuesday"), numbers(1, 2))).completed, sorted(effects)) == (True, [1, 2])


@pytest.mark.parametrize("text", ["ticket_id,owner,text,depth\n7,ada,,\n", '{"ticket_id": 7, "owner": 1, "text": ""}'])
def test_extra_columns_can_be_left_out_and_an_empty_cell_takes_the_default(text):
    assert read(text, ignore_extra=True) == [{"ticket_id": 7, "text": "", "depth": "quick", "urgent": False}]


@given(st.lists(st.text(st.characters(codec="utf-8")).filter(str.strip)), st.sampled_from(",;\t|"))
def test_any_text_survives_either_format(tmp_path_factory, texts, separator):
    rows, path = (
        [{"ticket_id": n, "text": text} for n, text in enumerate(texts)],
        tmp_path_factory.getbasetemp() / "rows",
    )
    with open(path, "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("ticket_id", "text"), *enumerate(texts)])
    assert [row for _, row in read_rows(path, ticket.inputs, False)] == rows
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    assert [row for _, row in read_rows(path, ticket.inputs, False)] == rows


def test_an_endless_line_is_refused():
    with pytest.raises(InvalidInput, match="longer than 64 MiB"):
        list(read_rows("/dev/zero", ticket.inputs, False))
