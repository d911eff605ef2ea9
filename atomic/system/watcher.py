"""A program that kills its owner's process groups when the owner dies, however that happens.

It reads a line for each change: `started ID`, `leaderless ID` or `ended ID`. The end of its input is the owner's end.
It is run by path, and imports nothing of Atomic, so that it starts fast and stays small.
"""

import os
import sys

_SIGKILL = 9  # Importing `signal` would double this program's start-up time.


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


def watch() -> None:
    groups: dict[int, str] = {}
    for line in sys.stdin:
        state, group = line.split()
        groups[int(group)] = state
        if state == "ended":
            del groups[int(group)]
    for left, state in groups.items():
        signal_group(left, _SIGKILL, leaderless=state == "leaderless")


if __name__ == "__main__":
    watch()
