"""The servers that a trial may need, each started afresh on loopback. They yield the trial's extra environment."""

import contextlib
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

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
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while subprocess.run(ready, env=env, capture_output=True).returncode:
                if server.poll() is not None:
                    raise RuntimeError(f"Temporal's server exited with status {server.returncode}.")
                time.sleep(0.1)
            yield {"BENCHMARK_TEMPORAL": f"127.0.0.1:{port}"}
        finally:
            server.kill()
