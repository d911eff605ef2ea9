"""pi's side of `coding_agents.py`. It prints its answer and exits, offline and with its default tools."""

import os
import subprocess
from pathlib import Path

from benchmarks.coding_agents import MODEL, CodingAgent, launch


class Pi(CodingAgent):
    @property
    def folder(self) -> Path:
        return Path.home() / ".pi/agent"

    def start(self, task: str = "Read the pages.", cwd: str = ".") -> subprocess.Popen[bytes]:
        counterparts = Path(os.environ["ATOMIC_COUNTERPARTS"])
        program = [str(counterparts / "agents/node/bin/node"), str(counterparts / "pi/node_modules/.bin/pi")]
        provider, _, model = MODEL.partition("/")
        env = os.environ | {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        return launch(*program, "--provider", provider, "--model", model, "-p", task, cwd=cwd, env=env)

    def start_siblings(self, count: int) -> list[subprocess.Popen[bytes]]:
        for number in range(count):
            subprocess.run(["git", "worktree", "add", "-q", "--detach", f"../part-{number}"], check=True)
        return [self.start(f"Read the pages for part {number}.", f"../part-{number}") for number in range(count)]


first_request = Pi().first_request
turns = Pi().turns
prompt_size = Pi().prompt_size
bill = Pi().bill
