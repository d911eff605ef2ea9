"""Opens an eval: checks what was asked for, finds its earlier trials, and runs the rest as a batch."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import filelock

from atomic.actors.journal_writer import in_thread
from atomic.authoring.definition import Workflow
from atomic.batch.checked import CheckedRows, digest
from atomic.batch.opening import path_of
from atomic.batch.runner import BatchRunner
from atomic.batch.spending import BatchSpending
from atomic.control.launching import check_model, find_definition
from atomic.control.opening import Dependencies
from atomic.control.runtime import Runtime
from atomic.control.views import PendingInput
from atomic.edits.versions import Versions
from atomic.evals.backtests import Backtests, select_runs
from atomic.evals.cases import CaseTrials, add_cases
from atomic.evals.figures import VariantFigures, compare, figures_of
from atomic.evals.report import EvalReport
from atomic.evals.scoring import ScoreFunction, Scorer
from atomic.evals.trials import TrialSource
from atomic.evals.variants import BASELINE, Variant, variants_of
from atomic.evals.work import TrialWork
from atomic.evals.worktrees import StartingFiles, repository_for_trials
from atomic.forge.stand_in import ForgeStandIn
from atomic.forge.values import PullRequestEvent
from atomic.journal.store import EVAL
from atomic.values.errors import InsufficientState, InvalidInput, WorkflowRunOwnershipError
from atomic.values.plurals import counted
from atomic.values.questions import Question, typed_reply
from atomic.values.records import Json
from atomic.values.settings import atomic_home


@attrs.frozen(kw_only=True)
class EvalRequest:
    """What `atomic eval` was asked. Its options say what each field means."""

    workflow: Workflow[Any] | str
    cases: str | None = None
    runs: str | None = None
    stage: str | None = None
    vary: Sequence[str] = ()
    model: str | None = None
    agent: str | None = None
    check: str | None = None
    score: str | None = None
    answers: Mapping[str, str] = attrs.Factory(dict)
    repeat: int = 1
    report: Path | None = None
    name: str | None = None
    fresh: bool = False
    keep_results: bool = False
    ignore_extra: bool = False

    def __attrs_post_init__(self) -> None:
        if (self.cases is None) == (self.runs is None):
            raise InvalidInput("Give either a file of cases, or --runs last:30 --stage NAME to try past runs.")
        if (self.runs is None) != (self.stage is None):
            raise InvalidInput("--runs and --stage go together: a backtest runs one stage of past runs again.")
        if self.check is not None and not self.check.strip():
            raise InvalidInput("--check is empty, so every trial would pass it. Give a shell command.")


def trial_dependencies(spending: BatchSpending) -> Dependencies:
    """Return the parts with which an eval's runtime must be opened. It tells nobody, and publishes nothing."""
    return Dependencies(shared_cap=spending, forge_stand_in=ForgeStandIn([PullRequestEvent("merged")]), notifies=False)


@attrs.define
class Evaluation:
    """An eval whose cases are checked, and in which this command has started nothing yet."""

    batch: BatchRunner
    report_path: Path
    _request: EvalRequest
    _rows: CheckedRows
    _variants: Sequence[Variant]
    _work: TrialWork
    _backtests: Backtests | None
    _method: str
    _wrong_answer: InvalidInput | None = None

    def preface(self) -> list[str]:
        """Return what a person should read before it starts."""
        result = self.batch.result
        earlier = f", of which {result.earlier:,} had finished before" if result.earlier else ""
        return [
            f"{counted(result.rows, 'trial')}{earlier}. {self._method}",
            "Each has its own worktree, and its pull requests and notifications are stand-ins.",
            "Its commands, tools and MCP calls are real.",
        ]

    async def answer(self, asked: PendingInput) -> Json:
        """Return the given answer to a trial's question, or `None`. One that does not fit stops the eval."""
        if asked.name not in self._request.answers:
            return None
        reply = typed_reply(asked.kind, self._request.answers[asked.name])
        try:
            return Question(asked.kind, asked.message, asked.choices).accept(reply)
        except InvalidInput as error:
            self._wrong_answer = InvalidInput(f"--answer {asked.name} does not fit. {error}")
            self.batch.stop(str(self._wrong_answer))
            return None

    async def run(self, concurrency: int) -> EvalReport:
        """Run and score the unfinished trials, so many at once, and return the report of all of them."""
        result = await self.batch.run(concurrency, lambda row, run: None)
        if self._wrong_answer:
            raise self._wrong_answer
        trials = [await self._work.result_of(row) for row in self._rows]
        names = [variant.name for variant in self._variants]
        not_rebuilt: dict[str, str] = {}
        baseline = None
        warnings = []
        if self._backtests:
            warnings = self._backtests.warnings()
            trials, not_rebuilt = self._backtests.with_originals(trials)
            baseline = figures_of(trials, BASELINE.name)
            if self._request.check or self._request.score:  # Otherwise the originals pass by definition.
                names.insert(0, BASELINE.name)
        figures = [figures_of(trials, variant.name) for variant in self._variants]
        return EvalReport(
            workflow=self._rows.workflow.name,
            stage=self._request.stage,
            method=self._method,
            variants=figures,
            baseline=baseline,
            comparisons=compare(trials, names),
            trials=trials,
            not_rebuilt=not_rebuilt,
            warnings=warnings + _unused_models(self._variants, figures),
            usage=result.usage,
            stopped=result.stopped,
        )


def _unused_models(variants: Sequence[Variant], figures: Sequence[VariantFigures]) -> list[str]:
    """Return a warning if the variants name several models, and the same ones answered in all of them."""
    asked = {(variant.model or "").partition(":")[0] for variant in variants}  # An effort may follow a colon.
    answered = {each.models for each in figures}
    if len(asked) < 2 or len(answered) > 1 or not figures[0].models:
        return []
    models = ", ".join(figures[0].models)
    return [f"Every variant was answered by {models}. A variant's model is only for stages that name none."]


@contextlib.asynccontextmanager
async def open_eval(runtime: Runtime, request: EvalRequest, spending: BatchSpending) -> AsyncIterator[Evaluation]:
    """Check a request, and yield its eval. The runtime must have the `trial_dependencies` of `spending`.

    Raises:
        InvalidInput: A case or an option is wrong.
        InsufficientState: Earlier trials ran on other code or files, and the request does not say what to do.
    """
    host = runtime.host
    flow = find_definition(host, request.workflow, request.agent)
    variants = variants_of(request.vary, flow, request.model, request.agent)
    _check_variants(runtime, request, flow, variants)
    root = repository_for_trials(host.cwd).root
    scorer = await _scorer_for(runtime, request)
    with contextlib.ExitStack() as stack:
        rows = stack.enter_context(contextlib.closing(CheckedRows(flow)))
        source: TrialSource
        backtests = None
        if request.cases is not None:
            has_expected = add_cases(
                rows, request.cases, variants, ignore_extra=request.ignore_extra, has_scorer=scorer is not None
            )
            rows.repeat(request.repeat)
            compares_expected = has_expected and not (scorer and scorer.reads_expected)
            cases_file = path_of(request.cases)
            identity = _identity(request, flow, cases_file or rows.content)
            place = stack.enter_context(_alone(runtime, identity))
            withheld = [Path(path) for path in (cases_file, request.report) if path]
            files = await StartingFiles.take(
                host.services, root, f"eval-{place.stem}", withheld=withheld, with_uncommitted=not flow.worktree
            )
            stack.callback(files.close)
            source = CaseTrials(runtime, flow, files, await files.fingerprint(_code_files(runtime, flow, scorer)))
        else:
            assert request.runs is not None and request.stage is not None
            source = backtests = Backtests(runtime, flow, request.stage)
            await backtests.add_runs(rows, await select_runs(host, flow, request.runs), variants, request.repeat)
            compares_expected = scorer is None
            identity = _identity(request, flow, "past runs")
            place = stack.enter_context(_alone(runtime, identity))

        work = TrialWork(
            runtime, rows, [*variants, BASELINE], source, scorer, spending, compares_expected=compares_expected
        )
        batch = BatchRunner(runtime, rows, spending, work)
        if request.fresh:
            await work.abandon(f"{EVAL}{identity}:")
        await batch.find_runs(f"{EVAL}{identity}", fresh=request.fresh)
        if not request.keep_results:
            _refuse_outdated(flow, batch, work)
        method = _method_of(request, compares_expected)
        evaluation = Evaluation(
            batch, request.report or place.with_suffix(".html"), request, rows, variants, work, backtests, method
        )
        runtime.bind_human_input(evaluation.answer)
        yield evaluation


def _check_variants(runtime: Runtime, request: EvalRequest, flow: Workflow[Any], variants: Sequence[Variant]) -> None:
    host = runtime.host
    for variant in variants:
        if find_definition(host, request.workflow, variant.agent) is not flow:
            raise InvalidInput(
                f"Workflow {flow.name!r} has another definition for {variant.agent}. "
                "Run one eval for each agent, with --agent."
            )
        agent = variant.agent or flow.agent or host.settings.get("defaultAgent", str, None)
        if agent not in (None, "atomic"):
            from atomic.agent.external.table import check_agent

            check_agent(host.settings, str(agent))
        elif variant.model and variant.model != "auto":
            check_model(host, variant.model)


async def _scorer_for(runtime: Runtime, request: EvalRequest) -> Scorer | None:
    if request.check is None and request.score is None:
        return None
    function = None if request.score is None else ScoreFunction.load(request.score, runtime.cwd)
    scorer = Scorer(runtime.host.services, request.check, function)
    if request.check:
        await in_thread(scorer.sandbox_in, runtime.cwd)  # No trial is paid for that could not be checked.
    return scorer


def _identity(request: EvalRequest, flow: Workflow[Any], cases: str) -> str:
    """Return what an eval is known by. Its variants and repeats are no part of that, so more can be added."""
    scored_by = [request.check, request.score, dict(request.answers)]
    return digest([request.name or cases, flow.name, str(flow.source), request.stage, scored_by])


@contextlib.contextmanager
def _alone(runtime: Runtime, identity: str) -> Iterator[Path]:
    """Keep a second command from working on the same eval, and yield the path of the lock that does so."""
    atomic_home().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = atomic_home() / "evals" / f"{digest([runtime.journal_location, runtime.project, identity])[:12]}.lock"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise WorkflowRunOwnershipError("Another command is running this eval. Wait for it, or stop it.") from None
    try:
        yield path
    finally:
        lock.release()


def _code_files(runtime: Runtime, flow: Workflow[Any], scorer: Scorer | None) -> list[Path]:
    """Return the files of the workflow and of the score function, whose edits are judged on their own."""
    source = runtime.host.feature(Versions).source_of(flow)
    files = [runtime.host.root / file.path for file in source.code.files] if source else []
    return [*files, scorer.function.file] if scorer and scorer.function else files


def _refuse_outdated(flow: Workflow[Any], batch: BatchRunner, work: TrialWork) -> None:
    """Raise `InsufficientState` if the figures would pass off earlier trials as those of today's code and files."""
    for what, count in (
        (f"Workflow {flow.name!r} has", batch.result.on_earlier_code),
        ("Tracked files have", work.on_other_files),
        ("The score function's file has", work.on_other_scorer),
    ):
        if count:
            raise InsufficientState(
                f"{what} changed since {count:,} of this eval's {counted(batch.result.rows, 'trial')} ran. "
                "Nothing was started.\n"
                "To measure what you have today, add --fresh.\n"
                "To count those trials as they are, and run only the rest, add --keep-results."
            )


def _method_of(request: EvalRequest, compares_expected: bool) -> str:
    """Return a sentence that says when a trial passes."""
    conditions = []
    if compares_expected:
        conditions.append("its answer is the original one" if request.runs else "its result is the expected one")
    if request.check:
        conditions.append(f"`{request.check}` succeeds")
    if request.score:
        conditions.append(f"{request.score} returns True")
    return f"A trial passes if {' and '.join(conditions) or 'its run completes, as nothing else scores it'}."
