"""`make run` shows what Atomic is for."""

import re
import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parent.parent / "examples/kill_and_resume.py"


def test_the_demo_resumes_a_killed_run_without_repeating_a_finished_step():
    output = subprocess.run([sys.executable, DEMO], check=True, capture_output=True, text=True).stdout

    killed = re.search(r"kill -9 (\d+)", output)[1]
    processes = dict(re.findall(r"^(\w+): [\d,]+ functions, counted by process (\d+)$", output, re.M))
    assert "survey crashed" in output
    assert processes["actors"] == processes["ui"] == processes["benchmarks"] == killed
    assert processes["examples"] != killed
