"""Subprocesses that never outlive their owner. Each has its own session and process group, and no terminal."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

import msgspec
import trio

from atomic.system import watcher
from atomic.system.admission import Admission
from atomic.system.groups import ProcessGroup, Sink, read_until
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.secrets import remember_variables

Command: TypeAlias = str | Sequence[str | os.PathLike[str]]
"""Text is run by the shell, and a list directly."""
Stream: TypeAlias = int | IO[Any] | None
StreamName: TypeAlias = Literal["stdout", "stderr"]
OutputListener: TypeAlias = Callable[[StreamName, bytes], Awaitable[None]]
"""Is given each piece of a command's output as it arrives."""


class CannotStart(AtomicError, OSError):
    """The program or its folder is missing, or the system refused to run it."""

    code = "cannot_start"


class TooMuchOutput(AtomicError):
    """A command printed more than can be kept in memory, and was stopped."""

    code = "too_much_output"


class Finished(msgspec.Struct, frozen=True):
    """How a command ended, and what it printed."""

    exit_code: int
    """Negative if a signal ended the command."""
    stdout: str
    stderr: str


def shell_argv(command: Command) -> list[str]:
    """Return the program and the arguments that carry out a command."""
    if isinstance(command, str):
        return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", command]
    if not command:
        raise InvalidInput("The command is an empty list. Its first item must name the program.")
    return [os.fspath(word) for word in command]


def system_program(name: str) -> str:
    """Return a program's path. The system's own comes first, as PATH may lead to a folder that an agent can write."""
    return shutil.which(name, path=f"/usr/bin:/bin:{os.environ.get('PATH', '')}") or name


def succeeds(argv: list[str]) -> bool:
    """Return whether a command exits with 0. It blocks, so it is only for a probe that ends at once."""
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    except OSError:
        return False


class Processes:
    """Starts processes, and ends whatever is left of them at `aclose`, or when this process dies."""

    def __init__(self, admission: Admission | None = None) -> None:
        self.admission = admission
        self._groups: set[ProcessGroup] = set()
        self._children: set[int] = set()
        """The processes that others started, and that were given to `kill_if_orphaned`."""
        self._cleanups: dict[str, str] = {}
        self._freezes = 0
        self._watcher: subprocess.Popen[bytes] | None = None

    @contextlib.asynccontextmanager
    async def open(
        self,
        command: Command,
        *,
        cwd: Path | str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = subprocess.DEVNULL,
        stderr: Stream = subprocess.DEVNULL,
        delegated: bool = False,
    ) -> AsyncIterator[trio.Process]:
        """Yield a running process. When the block ends or is cancelled, its whole group is terminated, then killed.

        `env` is the whole environment. Pass `subprocess.PIPE` for each stream that you use.
        """
        async with self._admitted(delegated) as permit:
            group = await self._start(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
            try:
                await _bind(permit, group)
                yield group.leader
            finally:
                await self._stop(group)

    async def run(
        self,
        command: Command,
        *,
        cwd: Path | str | None = None,
        env: Mapping[str, str] | None = None,
        input: str | None = None,
        listener: OutputListener | None = None,
    ) -> Finished:
        """Run a command to its end. What it leaves in the background lives until `aclose`; cancelling stops it all.

        Raises `TooMuchOutput` past `limits.SHELL_OUTPUT_BYTES`.
        """
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        async with self._admitted(delegated=False) as permit:
            group = await self._start(
                command, cwd=cwd, env=env, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
            try:
                await _bind(permit, group)
                finished = await _converse(group.leader, input, listener)
            except BaseException:
                await self._stop(group)
                raise
        if group.is_alive():
            self._tell("leaderless", group.leader.pid)
            trio.lowlevel.spawn_system_task(self._drain_and_stop, group)
        else:
            await self._stop(group)
        return finished

    def clean_up_if_killed(self, module: str, argument: str) -> Callable[[], None]:
        """Have `python -m module argument` run if this process dies, and return a function that withdraws that.

        The argument must have no white space.
        """
        name = os.urandom(8).hex()
        self._cleanups[name] = f"{name} {module} {argument}"
        self._tell("cleanup", self._cleanups[name])

        def withdraw() -> None:
            del self._cleanups[name]
            self._tell("ended", name)

        return withdraw

    def kill_if_orphaned(self, pid: int) -> Callable[[], None]:
        """End a child that other code started, and its descendants, at `aclose` or if this process dies.

        Returns a function that withdraws this. Call it once the child has ended, since its id may be given out again.
        """
        self._ensure_watcher()
        self._children.add(pid)
        self._tell("child", pid)

        def withdraw() -> None:
            self._children.discard(pid)
            self._tell("ended", pid)

        return withdraw

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Keep every process group stopped, new ones too, while any such block lasts. They can still be killed."""
        self._freezes += 1
        for group in self._groups:
            group.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._freezes -= 1
            if not self._freezes:
                for group in self._groups:
                    group.signal(signal.SIGCONT)

    async def aclose(self) -> None:
        """End every process that is left, and then the watcher. A cancellation does not cut this short."""
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                for group in self._groups:
                    nursery.start_soon(self._stop, group)
                if self._children:
                    nursery.start_soon(trio.to_thread.run_sync, watcher.end_processes, {}, self._children.copy())
                    self._children.clear()
            if idle := self._watcher:
                self._watcher = None
                idle.kill()
                idle.communicate()

    def _admitted(self, delegated: bool) -> contextlib.AbstractAsyncContextManager[object]:
        if self.admission is None:
            return contextlib.nullcontext()
        return self.admission.acquire("process", delegated=delegated)

    async def _start(self, command: Command, env: Mapping[str, str] | None, **options: Any) -> ProcessGroup:
        argv = shell_argv(command)
        self._ensure_watcher()
        mark = os.urandom(8).hex()
        env = dict(os.environ if env is None else env)
        remember_variables(env)  # A process may print whatever it is given.
        env[watcher.MARK] = mark
        self._tell("starting", mark)
        try:
            group = ProcessGroup(await trio.lowlevel.open_process(argv, env=env, start_new_session=True, **options))
            self._groups.add(group)
            self._tell("started", group.leader.pid)
            if self._freezes:
                group.signal(signal.SIGSTOP)
        except (OSError, ValueError) as error:
            raise CannotStart(f"Cannot run {argv[0]}: {error}") from None
        finally:
            self._tell("ended", mark)
        return group

    async def _stop(self, group: ProcessGroup) -> None:
        await group.stop()
        self._groups.discard(group)
        self._tell("ended", group.leader.pid)

    async def _drain_and_stop(self, group: ProcessGroup) -> None:
        """Discard the output of what a command left running, until that ends. A closed or full pipe would stop it."""

        async def discard(pipe: Any) -> None:
            with contextlib.suppress(trio.ClosedResourceError):
                async for _ in pipe:
                    pass

        async with trio.open_nursery() as nursery:
            nursery.start_soon(discard, group.leader.stdout)
            nursery.start_soon(discard, group.leader.stderr)
        await group.emptied()
        await self._stop(group)

    def _ensure_watcher(self) -> None:
        """Start the watcher unless it is running. One that replaces a killed watcher is told all that it knew."""
        if self._watcher and self._watcher.poll() is None:
            return
        self._watcher = subprocess.Popen(
            [sys.executable, "-I", "-S", watcher.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )
        for cleanup in self._cleanups.values():
            self._tell("cleanup", cleanup)
        for pid in self._children:
            self._tell("child", pid)
        for group in self._groups:
            self._tell("started" if group.leader.returncode is None else "leaderless", group.leader.pid)

    def _tell(self, state: str, name: int | str) -> None:
        if self._watcher and self._watcher.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._watcher.stdin.write(f"{state} {name}\n".encode())


async def _bind(permit: object, group: ProcessGroup) -> None:
    """Tell the host program's permit which process group it is for, if it wants to know."""
    if bind := getattr(permit, "bind_process", None):
        await bind(group.leader.pid)


async def _converse(process: trio.Process, text: str | None, listener: OutputListener | None) -> Finished:
    """Give a process its input, and collect its output until it exits."""
    stdout = bytearray()
    stderr = bytearray()

    def sink_into(kept: bytearray, name: StreamName) -> Sink:
        async def keep(chunk: bytes) -> None:
            kept.extend(chunk)
            if listener:
                await listener(name, chunk)
            if len(kept) > limits.SHELL_OUTPUT_BYTES:
                nursery.cancel_scope.cancel()

        return keep

    async def feed(stdin: trio.abc.SendStream, data: bytes) -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with stdin:
                await stdin.send_all(data)

    async with trio.open_nursery() as nursery:
        if process.stdin and text is not None:
            nursery.start_soon(feed, process.stdin, text.encode(errors="replace"))
        exit_code = await read_until(
            process.wait, {process.stdout: sink_into(stdout, "stdout"), process.stderr: sink_into(stderr, "stderr")}
        )
        nursery.cancel_scope.cancel()
    if max(len(stdout), len(stderr)) > limits.SHELL_OUTPUT_BYTES:
        raise TooMuchOutput(
            f"The command printed more than {limits.SHELL_OUTPUT_BYTES // 2**20} MiB, and was stopped. "
            "Send its output to a file."
        )
    return Finished(exit_code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
