"""One measurement of one system: fresh processes, in a scratch folder that is also their HOME."""

import ast
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import servers
from benchmarks.probe import Figures
from benchmarks.systems import CACHE, ROOT, System
from benchmarks.workload import Workload

PATIENCE = 900
COUNTERPARTS = Path.home() / ".cache/atomic/counterparts"
QUIET = {
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
    "LANGSMITH_TRACING": "false",
    "DO_NOT_TRACK": "1",
}


class Failed(Exception):
    """A trial crashed, hung, or did not do its work."""


@contextlib.contextmanager
def scratch(workload: Workload, system: System) -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder and an environment. The folder is not in /tmp, which may be memory, where a sync is free."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trial-", dir=CACHE)))
        (folder := home / "project").mkdir()
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        env = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "PYTHONPATH": str(ROOT)} | QUIET
        if system.name == "temporal":
            env |= stack.enter_context(servers.temporal(home, env))
        if workload.server:
            env |= stack.enter_context(workload.server(home, env))
        yield folder, env


def _output(command: list[str], folder: Path, env: dict[str, str], *, status: int = 0) -> str:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, process_group=0
    ) as process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            raise Failed(f"It took more than {PATIENCE} s.") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != status:
        raise Failed(f"Exit status {process.returncode}.\n{errors[-2000:]}")
    return output


def _numbers(data: object, prefix: str = "") -> Figures:
    """The numbers of a script's JSON, by dotted path."""
    if isinstance(data, list):
        data = dict(enumerate(data))
    if isinstance(data, dict):
        return {path: n for key, value in data.items() for path, n in _numbers(value, f"{prefix}{key}.").items()}
    return {prefix[:-1]: data} if isinstance(data, int | float) else {}


def trial(workload: Workload, system: System, size: int, profile: Path | None = None) -> Figures:
    python = [str(system.python)]
    profiled = [*python, "-m", "cProfile", "-o", str(profile)] if profile else python
    with scratch(workload, system) as (folder, env):
        env["ATOMIC_COUNTERPARTS"] = os.environ.get("ATOMIC_COUNTERPARTS") or str(COUNTERPARTS)
        if ":" not in workload.target:
            return _numbers(json.loads(_output([*profiled, "-m", f"benchmarks.{workload.target}"], folder, env)))

        def probe(target: str) -> list[str]:
            return ["-m", "benchmarks.probe", f"{system.name}.{target}", str(size)]

        if workload.first and system.name not in workload.prepares_itself:
            status = -signal.SIGKILL if workload.first.endswith(":crash") else 0
            _output(python + probe(workload.first), folder, env, status=status)
        began = time.monotonic()
        output = _output(profiled + probe(workload.target), folder, env)
        whole = {"process_ms": 1000 * (time.monotonic() - began)}
    figures: Figures = ast.literal_eval(output.splitlines()[-1])
    if "new_work_at" in figures:  # The monotonic clock is the same in every process.
        whole["new_work_ms"] = 1000 * (figures.pop("new_work_at") - began)
    return figures | whole
