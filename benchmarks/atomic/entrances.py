"""The five ways in. Each can take a workflow to its end, answering its questions, and read the run back."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

import attrs

import atomic
from atomic.control.table import OPERATIONS
from atomic.testing import serve_model
from benchmarks.atomic import flows, mcp_server
from benchmarks.atomic.outside import command, served_runtime, timed
from benchmarks.probe import JOURNAL
from benchmarks.terminal import BACK, F2, Terminal


@attrs.frozen
class Job:
    flow: str
    size: int
    last: str
    """Text from the end of the work, which reading must show."""
    reading: str = "status"
    stage: str | None = None
    """With one, reading is of that step, and not of the whole run."""
    questions: int = 0

    @property
    def path(self) -> str:
        return f"{flows.__file__}:{self.flow}"


@attrs.frozen
class Methods:
    """A runtime, here or at the end of a websocket."""

    _runtime: Any

    async def finish(self, job: Job, key: str) -> None:
        run_id = await self._runtime.start(job.path, {"size": job.size}, key=key)
        while (await self._runtime.wait(run_id, summary=True)).awaiting_input:
            await self._runtime.answer(run_id, "1")

    async def read(self, job: Job, key: str) -> object:
        return await OPERATIONS[job.reading](self._runtime, run_id=key, **{"stage_id": job.stage} if job.stage else {})


class Commands:
    async def finish(self, job: Job, key: str) -> None:
        words = "run", job.path, f"size={job.size}", "--key", key, "--json"
        if not job.questions:
            timed(*words)
            return
        with Terminal(command(*words)) as terminal:
            for index in range(job.questions):
                terminal.send("1\n" * bool(index), f"Question {index}?\r\n> ")
            terminal.send("1\n", '"runId"')
            terminal.finish()

    async def read(self, job: Job, key: str) -> object:
        return json.loads(timed(job.reading, key, *filter(None, [job.stage]), "--json")[1])


@attrs.frozen
class Tool:
    _client: mcp_server.Client

    async def finish(self, job: Job, key: str) -> None:
        run = self._client.act("run", scriptPath=job.path, args={"size": job.size}, key=key)
        while not run["endedAt"]:
            if run["awaitingInput"]:
                self._client.act("answer", runId=key, response="1")
            run = self._client.act("await", runId=key)

    async def read(self, job: Job, key: str) -> object:
        return self._client.act(job.reading, runId=key, stageId=job.stage)


@attrs.frozen
class App:
    _terminal: Terminal

    async def finish(self, job: Job, key: str) -> None:
        send, ended = self._terminal.send, f"{job.flow} completed"
        send(f"/workflow {job.path} size={job.size} --key {key}\r", "Question 0?" if job.questions else ended)
        if job.questions:
            send(F2, "search")
            for following in range(1, job.questions + 1):
                send("a", "submit")
                send("1\r", f"Question {following}?" if following < job.questions else f"{job.flow}  completed")
            send(BACK, ended)

    async def read(self, job: Job, key: str) -> object:
        self._terminal.send(f"/workflow connect {key}\r", "search" if job.stage else job.last)
        if job.stage:
            self._terminal.send("\r", job.last)
        return job.last  # The terminal has shown it.


@contextlib.contextmanager
def opened_app() -> Iterator[Terminal]:
    with serve_model(lambda _request: "Noted.") as server:
        model = server.write_models_json()
        with Terminal(command()) as terminal:
            terminal.send("", model)
            yield terminal


@contextlib.asynccontextmanager
async def opened(way: str) -> AsyncIterator[Methods | Commands | Tool | App]:
    if way == "command":
        yield Commands()
    elif way == "mcp":
        with mcp_server.connected() as client:
            yield Tool(client)
    elif way == "app":
        with opened_app() as terminal:
            yield App(terminal)
    else:
        async with served_runtime() if way == "websocket" else atomic.open_runtime(journal=JOURNAL) as runtime:
            yield Methods(runtime)
