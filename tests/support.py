"""What many tests need: the real command, and ways to wait for a condition."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import trio

from atomic.actors.stage_mail import incoming
from atomic.control.operations.messaging import intercom_of
from atomic.intercom.mailbox import Identity

ATOMIC = str(Path(sys.executable).with_name("atomic"))


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)
    return value


async def eventually(condition):
    """`condition` may be async."""
    for _ in range(30_000):
        value = condition()
        if value := (await value if hasattr(value, "__await__") else value):
            return value
        await trio.sleep(0.002)
    raise AssertionError("The condition never held.")


async def step_is(runtime, run_id, name, status):
    async def reached():
        return any((node.name, node.status) == (name, status) for node in await runtime.get_stages(run_id))

    await eventually(reached)


async def finish(runtime, workflow, inputs=None, **options):
    return await runtime.wait(await runtime.start(workflow, inputs, **options))


async def resumed(runtime, run, **options):
    await runtime.resume(run.run_id, **options)
    return await runtime.wait(run.run_id)


async def replayed(runtime, run):
    """Stops a run that waits at a confirm, and takes it from the top to its end."""
    assert run.status == "waiting", run.error
    await runtime.quit(run.run_id)
    await runtime.answer(run.run_id, True)
    return await resumed(runtime, run)


def mailbox(runtime, name, deliver):
    """A place on Intercom, as a chat has."""

    async def read(_cursor, message):
        deliver(incoming(message))

    return intercom_of(runtime.host).open_mailbox(Identity(name), "chat", read)


def write_workflow(source, name="flow.py"):
    header = "import os, time\nfrom pathlib import Path\nimport trio\nimport atomic\nfrom atomic import workflow\n\n"
    helper = "def effect(word):\n    with open('effects', 'a') as file:\n        print(word, file=file)\n\n"
    Path(name).write_text(header + helper + textwrap.dedent(source))
    return name


def file_effects():
    """What the `effect` function of `write_workflow` has recorded."""
    return Path("effects").read_text().split() if Path("effects").exists() else []


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


class Cli:
    def __init__(self):
        self._started = []
        self.detached = []

    def start(self, *words, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._started.append(subprocess.Popen([ATOMIC, *map(str, words)], text=True, **streams | options))
        return self._started[-1]

    def __call__(self, *words, status=0, **options):
        process = self.start(*words, **options)
        done = subprocess.CompletedProcess(words, 0, *process.communicate(timeout=100))
        assert process.returncode == status, done
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def close(self):
        for process in self._started:
            with process:
                process.kill()
        for pid in filter(is_running, self.detached):
            os.kill(pid, signal.SIGKILL)
