"""Hands a run to a process that outlives the terminal."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import trio

from atomic.control.host import run_folder
from atomic.control.runtime import Runtime
from atomic.values.errors import InvalidInput, WorkflowRunControlError


async def detach(runtime: Runtime, run_id: str, options: dict[str, Any], packages: Sequence[str] = ()) -> None:
    """Returns once that process has taken the run up. `options` are those of `atomic resume`."""
    location = runtime.host.store.address
    if location == ":memory:":
        raise InvalidInput("A run in a journal in memory cannot be detached.")
    flags = [
        f"--{name.removesuffix('_id').replace('_', '-')}={value}"
        for name, value in options.items()
        if value is not None
    ]
    flags += [f"--extension={package}" for package in packages]
    run_folder(run_id).mkdir(0o700, parents=True, exist_ok=True)
    log = run_folder(run_id) / "output.log"
    ready, theirs = os.pipe()
    with open(os.open(log, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as file:
        start = file.seek(0, os.SEEK_END)
        command = [sys.executable, "-P", "-m", "atomic", "resume", run_id, "--wait-for-input", f"--ready-fd={theirs}"]
        await trio.lowlevel.open_process(
            [*command, *flags],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=runtime.host.cwd,
            env=os.environ | {"ATOMIC_WORKFLOW_JOURNAL_PATH": location},  # A URL's password stays out of `ps`.
            pass_fds=[theirs],
            start_new_session=True,
        )
        os.close(theirs)
        async with trio.lowlevel.FdStream(ready) as pipe:
            if not await pipe.receive_some():
                state, owner = await runtime.host.state_of(run_id)
                if not options and (owner or state.final):
                    return  # A worker took the new run from the queue first, which is as good.
                file.seek(start)
                raise WorkflowRunControlError(file.read().decode(errors="replace").strip(), run_id)
