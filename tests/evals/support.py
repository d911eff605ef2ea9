from pathlib import Path

from atomic import open_runtime
from atomic.batch.spending import BatchSpending
from atomic.evals.evaluation import EvalRequest, open_eval, trial_dependencies
from tests.fork.support import git


async def evaluate(workflow, cases=None, *, models=(), budget=None, deps=None, settings=None, **options):
    """Does what `atomic eval` does, in this process. `cases` is the text of a file."""
    if cases is not None:
        Path("cases").write_bytes(cases.encode())
    request = EvalRequest(workflow=workflow, cases=None if cases is None else "cases", **options)
    spending = BatchSpending(budget, "eval")
    parts = {"models": models, "deps": deps, "settings": settings, "dependencies": trial_dependencies(spending)}
    async with open_runtime(**parts) as runtime, open_eval(runtime, request, spending) as evaluation:
        return await evaluation.run(1 if budget else 4)


def outcomes(report):
    return [trial.outcome for trial in report.trials]


def leftovers():
    """The worktrees and branches of Atomic's, on disk and in git."""
    listed = git("worktree", "list").splitlines()[1:]
    return [*Path.home().glob(".atomic/worktrees/*"), *listed, *git("branch", "--list", "atomic/*").split()]
