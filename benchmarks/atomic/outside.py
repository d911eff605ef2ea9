"""The other processes of a workload: the `atomic` command, and a model's server."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import atomic
from atomic.values.settings import agent_dir, write_config
from benchmarks.probe import JOURNAL, expect

MODEL = "bench/model"
NEVER_FULL = 10**9
"""A context window in which nothing is compacted, as the peers compact nothing."""


def command(*words: object, journal: str = JOURNAL) -> list[str]:
    return [str(Path(sys.executable).with_name("atomic")), *map(str, words), "--journal", journal]


def timed(*words: object, journal: str = JOURNAL) -> tuple[float, str]:
    """The milliseconds that a whole command takes, and its output."""
    began = time.monotonic()
    done = subprocess.run(command(*words, journal=journal), capture_output=True, text=True)
    elapsed = 1000 * (time.monotonic() - began)
    expect(done.returncode, 0, f"The exit status of {words}, which said {done.stderr[-500:]!r}")
    return elapsed, done.stdout


def timed_json(*words: object, journal: str = JOURNAL) -> tuple[float, object]:
    elapsed, output = timed(*words, "--json", journal=journal)
    return elapsed, json.loads(output)


@contextlib.contextmanager
def serving() -> Iterator[dict[str, str]]:
    """The addresses and the token of a new `atomic serve`."""
    with subprocess.Popen(command("serve", "--port", 0, "--json"), stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield json.loads(server.stdout.readline())
        finally:
            server.kill()


@contextlib.asynccontextmanager
async def served_runtime() -> AsyncIterator[Any]:
    """A client of a new `atomic serve`."""
    with serving() as address:
        async with atomic.connect(address["url"], token=address["token"]) as runtime:
            yield runtime


def add_model(url: str) -> None:
    models = [{"id": "model", "contextWindow": NEVER_FULL}]
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "dummy", "models": models}
    write_config(agent_dir() / "models.json", {"providers": {"bench": provider}})


@contextlib.contextmanager
def served(target: str, size: int) -> Iterator[None]:
    """Serves `MODEL` from another process, whose CPU is then not counted. The target calls `stay`."""
    arguments = [sys.executable, "-m", "benchmarks.probe", f"atomic.{target}", str(size)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        add_model(server.stdout.readline().strip())
        try:
            yield
        finally:
            server.kill()


def stay(url: str) -> None:
    print(url, flush=True)
    sys.stdin.read()
