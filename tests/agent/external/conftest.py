import json
import sys
from pathlib import Path

import pytest

import atomic
from atomic.values.settings import agent_dir, write_config
from tests.support import eventually, finish


class Mine:
    """The scripted agent, under the name `mine`."""

    def __init__(self, folder, journal):
        self.folder, self._journal = folder, journal

    def script(self, *turns, row=None, official=False, sandbox=False, **traits):
        (self.folder / "script.json").write_text(json.dumps({"turns": turns, **traits}))
        program = Path(__file__).with_name("scripted_agent.py")
        command = [sys.executable, "-I", str(program), str(self.folder), *(["--official"] if official else [])]
        agents = {"mine": {"command": command, **(row or {})}}
        write_config(agent_dir() / "settings.json", {"agents": agents, "sandbox": sandbox})

    def heard(self, what):
        log = self.folder / "heard.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["what"] == what]

    @property
    def prompts(self):
        return [entry["text"] for entry in self.heard("prompt")]

    @property
    def choices(self):
        return [entry["choice"] for entry in self.heard("permission")]

    async def waiting(self):
        await eventually(lambda: self.heard("waiting"))

    def runtime(self):
        return atomic.open_runtime(journal=self._journal)

    async def run(self, workflow, **options):
        async with self.runtime() as runtime:
            return await finish(runtime, workflow, **options)


@pytest.fixture
def mine(tmp_path_factory, journal):
    return Mine(tmp_path_factory.mktemp("mine"), journal)
