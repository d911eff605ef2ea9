"""`atomic eval`."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import click

from atomic.batch.opening import CONCURRENCY
from atomic.batch.spending import BatchSpending
from atomic.cli import output
from atomic.cli.batch import run_with_progress
from atomic.cli.derived import arguments_of, budget_options, shared_options, with_runtime
from atomic.cli.live import LiveLines
from atomic.cli.text import spend, table
from atomic.control.runtime import Runtime
from atomic.evals.evaluation import EvalRequest, open_eval, trial_dependencies
from atomic.evals.report import COLUMNS, EvalReport, cells_of, percent
from atomic.values.errors import InvalidInput
from atomic.values.terminal import one_line

_INTERRUPTED = "The eval was interrupted."
_MOST_FAILURES_NAMED = 5


def parse_rate(text: str) -> float:
    """Return the rate that `0.8` or `80%` means. Raises `ValueError` for any other text."""
    number = text.strip().replace(",", ".")
    with contextlib.suppress(ValueError):
        rate = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        if 0 <= rate <= 1:
            return rate
    raise ValueError(f"{text!r} is no pass rate. Write 0.8 or 80%.")


def _answers(words: tuple[str, ...]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise InvalidInput(f"--answer takes a question's name and its answer, such as review=yes, not {word!r}.")
    return dict(word.split("=", 1) for word in words)


def _report_path(given: str | None, cases: str | None) -> Path | None:
    """Return where the user wants the report. Raises `InvalidInput` now, and not after the trials are paid for."""
    if given is None:
        return None
    path = Path(given).absolute()
    if cases and path.exists() and os.path.exists(cases) and path.samefile(cases):
        raise InvalidInput(f"The report would overwrite the cases in {given}. Choose another file.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidInput(f"Cannot write {given}. Name a file in a folder that exists.")
    return path


def _text(report: EvalReport) -> str:
    """Return the table of variants, the comparisons, the remarks and the first failures."""
    failures = [trial for trial in report.trials if trial.outcome == "failed"]
    named = [
        f"Failed: {trial.case}, {trial.variant}, run {(trial.run_id or '')[:8]}. {one_line(trial.reason, 160)}"
        for trial in failures[:_MOST_FAILURES_NAMED]
    ]
    if len(failures) > len(named):
        named.append(f"{len(failures) - len(named):,} more failed.")
    paragraphs = [
        [table([COLUMNS, *map(cells_of, report.rows)])],
        map(str, report.comparisons),
        report.remarks(),
        named,
    ]
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))


def _verdict(report: EvalReport, min_pass: float | None) -> tuple[int, list[str]]:
    """Return the exit status, and the lines that explain it. Figures with a gap never satisfy `--min-pass`."""
    has_outages = any(each.outages for each in report.variants)
    if has_outages or any(each.unfinished for each in report.rows):
        lines = [report.stopped] if report.stopped else []
        has_spent_budget = report.stopped not in (None, _INTERRUPTED)
        budget = ", with a higher budget" if has_spent_budget else ""
        lines.append(f"To continue, run the same command again{budget}, and without --fresh.")
        return 4 if has_outages or has_spent_budget else 3, lines
    lines = []
    for each in report.variants:
        if each.pass_rate is None:
            lines.append(f"{each.name} has no trial that counts.")
        elif min_pass is not None and round(each.pass_rate, 9) < round(min_pass, 9):
            lines.append(f"{each.name} has a pass rate of {percent(each.pass_rate)}, below {100 * min_pass:g}%.")
    return 1 if lines else 0, lines


@click.command("eval", params=[*budget_options(), *shared_options()])
@click.argument("workflow")
@click.argument("cases", required=False)
@click.option("--runs", metavar="last:N|ID,…", help="Try past runs, in place of a file of cases.")
@click.option("--stage", metavar="NAME", help="The one stage of those runs to run again.")
@click.option("--vary", multiple=True, metavar="NAME=A,B", help="Try each model, agent or value of an input.")
@click.option("--check", metavar="COMMAND", help="Must succeed in the trial's worktree. It runs in the sandbox.")
@click.option("--score", metavar="FILE.py:FUNCTION", help="Must return True for the trial.")
@click.option("--answer", multiple=True, metavar="NAME=ANSWER", help="Answer the questions that have this name.")
@click.option("--repeat", type=click.IntRange(1), default=1, help="Trials of each case with each variant.")
@click.option("--min-pass", type=parse_rate, metavar="RATE", help="Exit with 1 if a variant passes less: 0.8, 80%.")
@click.option("-o", "--report", metavar="FILE", help="Write the HTML report here, and not in Atomic's home.")
@click.option("--concurrency", type=click.IntRange(1), default=CONCURRENCY, show_default=True, help="Trials at once.")
@click.option("--fresh", is_flag=True, help="Start over, and run finished trials again.")
@click.option("--keep-results", is_flag=True, help="After an edit, keep the trials that ran before it.")
@click.option("--name", help="What the eval is known by, in place of its file's path.")
@click.option("--ignore-extra", is_flag=True, help="Leave out the columns and fields that are no input.")
@click.option("--model", help="The model of stages that name none, or of a backtest's stage.")
@click.option("--agent", help="The external agent of stages that name none.")
def eval_(answer: tuple[str, ...], report: str | None, concurrency: int, min_pass: float | None, **values: Any) -> None:
    """Measure how often a workflow is right, on a file of cases or on its past runs.

    Each trial has its own worktree. The same command again continues the eval, and repeats no finished trial. The caps
    are for the whole eval.
    """
    arguments = arguments_of(values)
    spending = BatchSpending(arguments.pop("budget", None), "eval")
    request = EvalRequest(answers=_answers(answer), report=_report_path(report, values["cases"]), **arguments)

    async def main(runtime: Runtime) -> tuple[EvalReport, Path]:
        async with open_eval(runtime, request, spending) as evaluation:
            output.tell("\n".join(evaluation.preface()))
            found = await run_with_progress(
                evaluation.batch, LiveLines(), lambda: evaluation.run(concurrency), _INTERRUPTED
            )
            return found, evaluation.report_path

    found, path = with_runtime(main, dependencies=trial_dependencies(spending))
    output.result(_text(found), found.to_json() | {"report": str(path)})
    try:
        path.write_text(found.to_html(), encoding="utf-8", errors="replace")
    except OSError as error:
        output.tell(f"Cannot write the report {path}: {error.strerror}. Run the same command with another --report.")
        sys.exit(1)
    status, lines = _verdict(found, min_pass)
    spent = [f"In all: {spend(found.usage)}."] if found.usage.tokens else []
    remarks = found.remarks() if output.wants_json() else []  # Otherwise they are below the table.
    output.tell("\n".join([*remarks, *spent, f"Report: {path}", *lines]))
    sys.exit(status)
