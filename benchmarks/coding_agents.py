"""What users wait and pay for in a coding agent. Each workload drives a real command against a local model server."""

import abc
import contextlib
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import trio

from atomic.models.protocol import Request
from atomic.models.providers import Api
from atomic.testing import ScriptedModel, call, serve_model
from atomic.testing.model import Replies, Step
from atomic.testing.server import ModelServer
from atomic.values.messages import ToolResult
from benchmarks.probe import Figures, expect, pages
from benchmarks.prompt_cache import PromptCache

MODEL = "lab/m"
SIBLING_TURNS = 5
FIRST_TOKEN_SECONDS = 1.0


class CodingAgent(abc.ABC):
    """How to run one agent program in the current folder, which is a repository."""

    @property
    @abc.abstractmethod
    def folder(self) -> Path:
        """Where its `models.json` goes."""

    @abc.abstractmethod
    def start(self) -> subprocess.Popen[bytes]:
        """Start it on one task."""

    @abc.abstractmethod
    def start_siblings(self, count: int) -> Sequence[subprocess.Popen[bytes]]:
        """Start it on `count` tasks at once, each in a worktree of its own."""

    def first_request(self, _size: int) -> Figures:
        """Time it from its start to its first request, after one start that warms its own caches."""
        arrivals = []

        def answer(_request: Request) -> Step:
            arrivals.append(time.monotonic())
            return "Done."

        with self.served(answer, files=1):
            finish(self.start())
            began = time.monotonic()
            finish(self.start())
        expect(len(arrivals), 2, "Requests")
        return {"ms": 1000 * (arrivals[1] - began)}

    def turns(self, count: int) -> Figures:
        """Have it read `count` files, one in each turn. The CPU time of a task with no such turn is taken off."""
        wanted = 0
        resident_kb = 0

        def answer(request: Request) -> Step:
            nonlocal resident_kb
            step = _read_next(request, wanted)
            if step == "Done.":
                resident_kb = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)]))
            return step

        cpu_seconds = []
        with self.served(answer, files=count) as server:
            for wanted in (0, 0, count):  # noqa: B007
                process = self.start()
                cpu_seconds.append(finish(process))
        expect(len(server.requests), count + 3, "Requests")
        return {"cpu_ms": 1000 * (cpu_seconds[2] - cpu_seconds[1]) / count, "mb": resident_kb / 1024}

    def prompt_size(self, _size: int) -> Figures:
        """Count the bytes of its system prompt and its tools."""
        with self.served(["Done."], files=1) as server:
            finish(self.start())
        return {"bytes": fixed_bytes(server), "tools": len(server.requests[0].tools)}

    def bill(self, count: int) -> Figures:
        """Simulate what `count` siblings are billed, in thousands of tokens at the price of plain input."""
        cache = PromptCache()
        charges = []

        async def answer(request: Request) -> Step:
            charge = cache.charge(server.bodies[-1], time.monotonic())
            charges.append(charge)
            await trio.sleep(FIRST_TOKEN_SECONDS)
            cache.begin_answer(charge, time.monotonic())
            return _read_next(request, SIBLING_TURNS - 1)

        with self.served(answer, files=SIBLING_TURNS, api="anthropic-messages") as server:
            for process in self.start_siblings(count):
                finish(process)
        expect(len(charges), count * SIBLING_TURNS, "Requests")
        return {
            "fixed": sum(charge.fixed for charge in charges) / 1000,
            "total": sum(charge.total for charge in charges) / 1000,
        }

    @contextlib.contextmanager
    def served(self, script: Replies, *, files: int, api: Api = "openai-completions") -> Iterator[ModelServer]:
        """Make a repository with files of 2 KB, and point the agent at a server for the script."""
        for index, page in enumerate(pages(files)):
            lines = (page[start : start + 64] for start in range(0, len(page), 64))
            Path(f"page-{index}.txt").write_text("\n".join(lines) + "\n")
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
            subprocess.run(["git", *words], check=True)
        with serve_model(ScriptedModel(script, name=MODEL, context_window=1_000_000)) as server:
            base_url = server.url if api == "anthropic-messages" else f"{server.url}/v1"
            models = [{"id": MODEL.partition("/")[2], "contextWindow": 1_000_000}]
            server.write_models_json(api, self.folder, baseUrl=base_url, models=models)
            yield server


def _read_next(request: Request, wanted: int) -> Step:
    results = [message for message in request.messages if isinstance(message, ToolResult)]
    if results:
        start_of_page = Path(f"page-{len(results) - 1}.txt").read_text()[:64]
        expect(start_of_page in results[-1].text, True, "The file in the latest result")
    return call("read", path=f"page-{len(results)}.txt") if len(results) < wanted else "Done."


def fixed_bytes(server: ModelServer) -> int:
    """Return the size of the latest request's system prompt, and of its tools as compact JSON."""
    tools = json.dumps(server.bodies[-1]["tools"], separators=(",", ":"), ensure_ascii=False)
    return len(server.requests[-1].system.encode()) + len(tools.encode())


def launch(*command: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start a command that has no terminal."""
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options)


def finish(process: subprocess.Popen[bytes]) -> float:
    """Wait for a command to succeed, and return the CPU seconds that it and its children used."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    expect(process.returncode, 0, "The exit status")
    return usage.ru_utime + usage.ru_stime
