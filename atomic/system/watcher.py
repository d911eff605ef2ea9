"""A program that ends its owner's subprocesses when the owner dies, however that happens.

The owner writes a line to it for each change, and the end of that input is the owner's end.

    starting MARK                  A process is being started, with this mark in its environment.
    started ID                     A process group exists.
    leaderless ID                  That group's first process has been waited for, and others live on.
    child ID                       A process without a group of its own exists. Its descendants go with it.
    cleanup NAME MODULE ARGUMENT   Run this Python module once the processes have been ended.
    ended MARK, ID or NAME         Forget it.

It is run by path, and imports nothing of Atomic, so that it starts fast and stays small.
"""

import os
import sys
import time

MARK = "ATOMIC_PROCESS"
_SIGKILL = 9  # Importing `signal` would double this program's start-up time.
_SIGTERM = 15
_GRACE_SECONDS = 0.25
"""The time that a process has to clean up. Git removes its lock files when it is terminated, but not when killed."""


def signal_group(group: int, number: int, *, leaderless: bool = False) -> bool:
    """Send a signal to a process group, and return whether the group was there."""
    if leaderless and _signal_process(group, 0):
        return False  # An id is given out again only once its group is empty, so this is now a stranger's.
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _signal_process(pid: int, number: int) -> bool:
    """Send a signal to one process, and return whether it was there."""
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return True


def _read_of_each_process(file: str) -> dict[int, bytes]:
    """Return one of Linux's files under /proc for each process that allows it."""
    contents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/{file}", "rb") as opened:
                contents[int(name)] = opened.read()
        except OSError:
            continue
    return contents


def _groups_with_mark(mark: str) -> list[int]:
    wanted = f"{MARK}={mark}"
    if sys.platform != "linux":
        with os.popen("/bin/ps -AEww -o pgid=,command=") as listing:
            return [int(row.split()[0]) for row in listing if wanted in row]
    groups = []
    for pid, environment in _read_of_each_process("environ").items():
        if wanted.encode() in environment:
            try:
                groups.append(os.getpgid(pid))
            except OSError:
                continue
    return groups


def _parents() -> dict[int, int]:
    """Return the id of each process's parent."""
    if sys.platform != "linux":
        with os.popen("/bin/ps -A -o pid=,ppid=") as listing:
            return {int(pid): int(parent) for pid, parent in map(str.split, listing)}
    stats = _read_of_each_process("stat")
    return {pid: int(stat.rpartition(b") ")[2].split()[1]) for pid, stat in stats.items() if stat}


def _with_descendants(pids: set[int]) -> set[int]:
    parents = _parents() if pids else {}
    found = set(pids)
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def end_processes(groups: dict[int, bool], children: set[int]) -> None:
    """Terminate the groups, and the children with their descendants, and then kill what is left.

    Each group's value says whether it is leaderless.
    """

    def send(number: int, ids: set[int]) -> set[int]:
        """Return those that were there."""
        reached = {each for each in ids & groups.keys() if signal_group(each, number, leaderless=groups[each])}
        return reached | {each for each in ids - groups.keys() if _signal_process(each, number)}

    left = send(_SIGTERM, groups.keys() | _with_descendants(children))
    deadline = time.monotonic() + _GRACE_SECONDS
    while left and time.monotonic() < deadline:
        time.sleep(0.005)
        left = send(0, left)
    send(_SIGKILL, left)


def _kill_marked(marks: list[str]) -> None:
    for pause in (0, 0.1, 1):  # A process shows its mark only once its program has loaded.
        time.sleep(pause)
        for group in {group for mark in marks for group in _groups_with_mark(mark)}:
            signal_group(group, _SIGKILL)


def watch() -> None:
    """Read the owner's lines until it has gone, and then end what it left."""
    states: dict[str, str] = {}
    cleanups: dict[str, list[str]] = {}
    for line in sys.stdin:
        state, name, *words = line.split()
        if state == "cleanup":
            cleanups[name] = words
        elif state == "ended":
            cleanups.pop(name, None)
            states.pop(name, None)
        else:
            states[name] = state
    groups = {int(name): state == "leaderless" for name, state in states.items() if state in ("started", "leaderless")}
    end_processes(groups, {int(name) for name, state in states.items() if state == "child"})
    if marks := [name for name, state in states.items() if state == "starting"]:
        _kill_marked(marks)
    for words in cleanups.values():
        os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-P", "-m", *words])


if __name__ == "__main__":
    watch()
