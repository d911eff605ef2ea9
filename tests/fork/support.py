"""What the tests of forks and files share."""

import subprocess
from pathlib import Path

from atomic.testing import call

COMMIT = "git -c user.name=A -c user.email=a@b commit -qam Made"


def git(*words, cwd="."):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def make_repository():
    git("init", "-q", "-b", "main")
    Path("file").write_text("0\n")
    git("add", ".")
    git("commit", "-qm", "First")


def verdicts(run):
    return {node.name: node.not_reused for node in run.nodes}


def writer(request):
    """Write a file that is named after the stage."""
    first = len(request.messages) == 1
    return call("write", path=f"{request.label}.txt", content="x") if first else "Done."


async def forked(runtime, run, **options):
    """Fork a run to its end, and return the fork with the names of the steps that ran."""
    fork = await runtime.wait((await runtime.start_fork(run.run_id, **options)).run_id)
    assert fork.status == "completed", fork.error
    return fork, [node.name for node in fork.nodes if not node.reused]


async def as_forecast(runtime, run, **options):
    """Do as `forked` does, and check that a dry run gave each step the same verdict beforehand."""
    forecast = await runtime.start_fork(run.run_id, dry_run=True, **options)
    fork, ran = await forked(runtime, run, **options)
    assert [(node.name, node.not_reused) for node in forecast.nodes] == [
        (node.name, node.not_reused) for node in fork.nodes
    ]
    return fork, ran
