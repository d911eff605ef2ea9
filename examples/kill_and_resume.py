"""Kills a real run half way, and resumes it. `make run` runs this, and it needs no key.

It uses the `atomic` command as you would, with a journal in a temporary folder.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
FOLDERS = ["actors", "ui", "benchmarks", "atomic", "tests", "examples"]
STEPS_BEFORE_THE_KILL = 3


def start(journal: Path, *arguments: str) -> subprocess.Popen[str]:
    """Show an `atomic` command and start it, with all that it prints in one pipe."""
    print(f"\n$ atomic {shlex.join(arguments)}", flush=True)
    command = [sys.executable, "-m", "atomic", *arguments, "--journal", str(journal)]
    return subprocess.Popen(command, cwd=CHECKOUT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def run_and_kill(journal: Path) -> int:
    """Start the workflow, kill its process once some steps have finished, and return that process's id."""
    finished = 0
    with start(journal, "run", "examples/survey.py", f"folders={json.dumps(FOLDERS)}", "--key", "demo") as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if line.startswith("✓"):
                finished += 1
            if finished == STEPS_BEFORE_THE_KILL:
                process.kill()
                print(f"\n$ kill -9 {process.pid}")
                return process.pid
    sys.exit("The run ended before it could be killed.")


def run_to_end(journal: Path, *arguments: str) -> list[str]:
    """Run an `atomic` command, and return the lines that it printed."""
    lines = []
    with start(journal, *arguments) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line.rstrip())
    if process.returncode:
        sys.exit(process.returncode)
    return lines


def demonstrate(journal: Path) -> None:
    print("This starts a workflow that surveys this checkout, kills it half way, and resumes it.")
    killed = run_and_kill(journal)
    run_to_end(journal, "status", "demo")
    lines = run_to_end(journal, "resume", "demo")

    kept = [line.partition(":")[0] for line in lines if line.endswith(f"counted by process {killed}")]
    print(f"\nThe counts for {', '.join(kept)} come from process {killed}, which was killed.")
    print("The resumed run took them from its journal, and ran only the steps that had not finished.")
    print("It keeps an agent's work in the same way. To write a workflow of your own, read docs/tutorial.md.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        demonstrate(Path(folder, "runs.sqlite"))
