"""A program that kills its owner's process groups when the owner dies, however that happens.

It reads a line for each change: `started ID`, `leaderless ID` or `ended ID`. The end of its input is the owner's end.
Until a process's id is known, it goes by a mark in its environment: `starting MARK`, and later `ended MARK`.
`will NAME MODULE ARGUMENT` names a Python module to run once the groups are killed, and `ended NAME` withdraws it.
It is run by path, and imports nothing of Atomic, so that it starts fast and stays small.
"""

import os
import sys
import time

MARK = "ATOMIC_PROCESS"
_SIGKILL, _SIGTERM = 9, 15  # Importing `signal` would double this program's start-up time.
_GRACE = 0.25
"""The seconds that a process has to clean up. Git removes its lock files when it is terminated, but not when killed."""


def signal_group(group: int, number: int, *, leaderless: bool = False) -> bool:
    """Whether the group was there to be signalled."""
    if leaderless:
        try:
            os.getpgid(group)
        except OSError:
            pass
        else:  # An id is given out again only once its group is empty, so this is now a stranger's.
            return False
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _marked(mark: str) -> list[int]:
    """The groups of the processes that have this mark."""
    wanted = f"{MARK}={mark}"
    if sys.platform != "linux":
        with os.popen("/bin/ps -AEww -o pgid=,command=") as listing:
            return [int(row.split()[0]) for row in listing if wanted in row]
    groups = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/environ", "rb") as environment:
                groups += [os.getpgid(int(name))] if wanted.encode() in environment.read() else []
        except OSError:
            continue
    return groups


def _end_groups(groups: dict[int, bool]) -> None:
    """Terminate the groups, and then kill what is left. Each group's value says whether it is leaderless."""
    deadline = time.monotonic() + _GRACE
    left = [group for group in groups if signal_group(group, _SIGTERM, leaderless=groups[group])]
    while left and time.monotonic() < deadline:
        time.sleep(0.005)
        left = [group for group in left if signal_group(group, 0, leaderless=groups[group])]
    for group in left:
        signal_group(group, _SIGKILL, leaderless=groups[group])


def watch() -> None:
    states: dict[str, str] = {}
    wills: dict[str, list[str]] = {}
    for line in sys.stdin:
        state, name, *words = line.split()
        if state == "will":
            wills[name] = words
        elif state != "ended":
            states[name] = state
        elif not wills.pop(name, None):
            states.pop(name, None)
    marks = [name for name, state in states.items() if state == "starting"]
    _end_groups({int(name): states[name] == "leaderless" for name in states.keys() - marks})
    for pause in (0, 0.1, 1) if marks else ():  # A process shows its mark only once its program has loaded.
        time.sleep(pause)
        for group in {group for mark in marks for group in _marked(mark)}:
            signal_group(group, _SIGKILL)
    for words in wills.values():
        os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-P", "-m", *words])


if __name__ == "__main__":
    watch()
