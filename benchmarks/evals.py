"""What a trial of `atomic eval` adds to a run, and whether many keep memory and disk flat.

`python -m benchmarks.evals [FILES [TRIALS]]` prints JSON. The workflow's one step changes a file.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKFLOW = """
from atomic import workflow

@workflow
async def edit(ctx, number: int):
    await ctx.shell("edit", f"echo {number} >> part0/file0.py")
    return number
"""
TIMED_TRIALS = 30
SMALL_REPOSITORY_FILES = 20


def make_project(home: Path, files: int, rows: int) -> Path:
    """Make a repository that is packed, as a clone is, with one uncommitted edit, and a file of so many cases."""
    project = home / "project"
    for number in range(files):
        path = project / f"part{number % 50}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 200)
    for words in ("init -q", "add .", "-c user.name=b -c user.email=b@example.invalid commit -qm First", "gc -q"):
        subprocess.run(["git", *words.split()], cwd=project, env=environment(home), check=True)
    (project / "part1/file1.py").write_text("value = None\n")
    (home / "edit.py").write_text(WORKFLOW)
    (home / "cases.csv").write_text("number,expected\n" + "".join(f"{n},{n}\n" for n in range(rows)))
    return project


def environment(home: Path) -> dict[str, str]:
    return {"HOME": str(home), "PATH": os.environ["PATH"]}


def command(project: Path, verb: str, *options: str) -> dict[str, float]:
    words = [sys.executable, "-m", "atomic", verb, "../edit.py", "../cases.csv", *options]
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as printed:
        process = subprocess.Popen(words, cwd=project, env=environment(project.parent), stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            printed.seek(0)
            sys.exit(f"atomic {verb} exited with status {process.returncode}.\n{printed.read()}")
    return {
        "seconds": time.perf_counter() - began,
        "cpuSeconds": usage.ru_utime + usage.ru_stime,
        "peakMiB": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }


def each_row(files: int, rows: int, verb: str, *options: str) -> dict[str, float]:
    """Return the milliseconds that one more row takes, one at a time. That leaves the command's start-up out."""
    taken = []
    for count in (1, 1 + rows):
        with tempfile.TemporaryDirectory() as home:
            taken.append(command(make_project(Path(home), files, count), verb, "--concurrency", "1", *options))
    return {
        name: round(1000 * (taken[1][field] - taken[0][field]) / rows)
        for name, field in (("ms", "seconds"), ("cpuMs", "cpuSeconds"))
    }


def overhead(files: int, rows: int) -> dict[str, object]:
    run = each_row(files, rows, "batch")
    trial = each_row(files, rows, "eval", "--min-pass", "1")
    checked = each_row(files, rows, "eval", "--min-pass", "1", "--check", "true")
    added = {name: trial[name] - run[name] for name in run}
    return {"files": files, "run": run, "trial": trial, "added": added, "trialWithCheck": checked}


def growth(trials: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as home:
        project = make_project(Path(home), SMALL_REPOSITORY_FILES, trials)
        before = set(Path(home).rglob("*"))
        taken = command(project, "eval", "--min-pass", "1")
        new = [path for path in Path(home).rglob("*") if path not in before]
        sizes = {path: path.stat().st_size for path in new if path.is_file()}
        journal = sum(size for path, size in sizes.items() if ".sqlite" in path.name)
        return {
            "trials": trials,
            **{name: round(value, 1) for name, value in taken.items()},
            "journalKiB": journal >> 10,
            "otherKiB": (sum(sizes.values()) - journal) >> 10,
            "newEntries": len(new),
        }


def main(files: int = 2000, trials: int = 1000) -> None:
    measured = {
        "overhead": overhead(files, min(trials, TIMED_TRIALS)),
        "growth": [growth(max(1, trials // 10)), growth(trials)],
    }
    print(json.dumps(measured, indent=2))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
