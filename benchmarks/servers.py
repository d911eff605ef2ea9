"""The servers that a trial may need, each started afresh on loopback. They yield the trial's extra environment."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.systems import CACHE, Unavailable

RATE_LIMITS = (
    "frontend.rps",
    "frontend.namespaceRPS",
    "history.rps",
    "matching.rps",
    "history.transferProcessorMaxPollRPS",
    "history.timerProcessorMaxPollRPS",
    "frontend.persistenceMaxQPS",
    "history.persistenceMaxQPS",
    "matching.persistenceMaxQPS",
)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def _running(command: list[str], ready: list[str], **options: Any) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            while subprocess.run(ready, capture_output=True, **options).returncode:
                if server.poll() is not None:
                    raise Unavailable(f"{command[0]} exited with status {server.returncode}.")
                time.sleep(0.05)
            yield
        finally:
            server.send_signal(signal.SIGQUIT)  # Both take it to mean: at once.


@contextlib.contextmanager
def temporal(folder: Path, env: dict[str, str]) -> Iterator[dict[str, str]]:
    program = shutil.which("temporal", path=CACHE / "temporal-cli/bin") or shutil.which("temporal")
    if not program:
        raise Unavailable(f"Install it with: micromamba create -p {CACHE}/temporal-cli -c conda-forge temporalio-cli")
    port = _free_port()
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--db-filename", str(folder / "temporal.sqlite")]
    command += ["--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=full"]
    command += [word for limit in RATE_LIMITS for word in ("--dynamic-config-value", f"{limit}=1000000")]
    command += ["--dynamic-config-value", "system.enableActivityEagerExecution=true"]
    ready = [program, "operator", "namespace", "describe", "-n", "default", "--address", f"127.0.0.1:{port}"]
    with _running(command, ready, env=env):
        yield {"BENCHMARK_TEMPORAL": f"127.0.0.1:{port}"}


@contextlib.contextmanager
def postgres(_folder: Path, env: dict[str, str]) -> Iterator[dict[str, str]]:
    """With its default settings, so every commit is synced. It refuses to be root, who therefore lends it `nobody`."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not found:
        raise Unavailable("Install PostgreSQL, and put its initdb on PATH.")
    programs, port, user = Path(found).resolve().parent, str(_free_port()), None if os.getuid() else "nobody"
    with tempfile.TemporaryDirectory(prefix="atomic-bench-", dir="/var/tmp") as data:
        if user:
            shutil.chown(data, user)
        options: dict[str, Any] = {"env": env, "user": user, "cwd": data}
        create = [f"{programs}/initdb", "-D", data, "-U", "bench", "-A", "trust", "-E", "UTF8"]
        subprocess.run(create, check=True, capture_output=True, **options)
        command = [f"{programs}/postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", data]
        with _running(command, [f"{programs}/pg_isready", "-h", "127.0.0.1", "-p", port], **options):
            yield {"BENCHMARK_POSTGRES": f"postgresql://bench@127.0.0.1:{port}/postgres"}
