"""Times what helps a person to type: `@` in a small and a large project, a long paste, and a shell's Tab.

Prints one JSON object, in milliseconds. Run it with `python -m benchmarks.composing`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from atomic.testing import serve_model
from benchmarks.terminal import Terminal

ATOMIC = [sys.executable, "-m", "atomic"]
SIZES = (500, 50_000)


def in_project(folder, files):
    for number in range(files):
        path = folder / f"package{number // 100}" / f"module_{number}_end.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (folder / "package0/zebra_first.py").touch()
    (folder / "package0/quail_second.py").touch()
    with Terminal(ATOMIC, str(folder)) as app:
        app.read(60, "scripted/model")
        first = app.send("@zbrf", "zebra_first")
        second = app.send("\x15@qlsc", "quail_second")
        paste = app.send("\x15\x1b[200~" + "A line of a log.\r" * files + "\x1b[201~", "[Paste")
    return {"firstSearch": round(first), "nextSearch": round(second), "pasteOfAsManyLines": round(paste)}


def tab(words):
    asked = {"_ATOMIC_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    began = time.perf_counter()
    assert subprocess.run(ATOMIC, env=os.environ | asked, capture_output=True, check=True).stdout.strip()
    return round(1000 * (time.perf_counter() - began))


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=os.defpath, LANG="C.UTF-8")
        with serve_model([]) as server:
            server.write_models_json()
            figures = {f"{files} files": in_project(Path(home, str(files)), files) for files in SIZES}
        figures["tab"] = {"command": tab("atomic sta"), "workflow": tab("atomic run hot")}
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
