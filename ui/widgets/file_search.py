"""Finds a project's files by a few letters of their paths, for `@` in a chat."""

import heapq
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import trio

_MOST_FOUND = 50
_LISTING_SECONDS = 3
"""After this long, as in a home folder, the files that were listed so far have to do."""
_FRESH_SECONDS = 5


class FileSearch:
    """Lists the files that are not ignored, and keeps the list while the user types."""

    def __init__(self) -> None:
        self._paths: list[str] = []
        self._folder: Path | None = None
        self._listed_at = 0.0

    async def find(self, folder: Path, typed: str) -> list[str]:
        """Return the best matches among the folder's files. Only one call may be under way."""
        if folder != self._folder or time.monotonic() > self._listed_at + _FRESH_SECONDS:
            self._paths = await _list_files(folder)
            self._folder = folder
            self._listed_at = time.monotonic()
        return await trio.to_thread.run_sync(best_matches, self._paths, typed, abandon_on_cancel=True)


async def _list_files(folder: Path) -> list[str]:
    from atomic.agent.tools.searching import ripgrep  # The agent's modules load after the first frame.

    command = [ripgrep(), "--no-config", "--files", "--null", "--hidden", "--no-require-git", "--glob=!.git"]
    listing = bytearray()
    try:
        process = await trio.lowlevel.open_process(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:  # A stage's folder may be gone, or on another machine.
        return []
    assert process.stdout
    try:
        with trio.move_on_after(_LISTING_SECONDS):
            async for chunk in process.stdout:
                listing += chunk
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.stdout.aclose()
            await process.wait()
    return listing.decode(errors="replace").split("\0")[:-1]


def best_matches(paths: Sequence[str], typed: str) -> list[str]:
    """Return the paths that have the typed letters in order, in any letter case.

    Those whose name starts with the text come first, then those whose name or path contains it. Shorter ones lead.
    """
    wanted = typed.casefold()
    # Each letter is taken at its first chance, so a path that does not match costs one pass.
    has_letters = re.compile("".join(f"[^{re.escape(letter)}]*+{re.escape(letter)}" for letter in wanted)).match

    def rank(path: str) -> tuple[bool, bool, bool, bool, int, str]:
        folded = path.casefold()
        name = os.path.basename(folded)
        return (
            not name.startswith(wanted),
            wanted not in name,
            wanted not in folded,
            not has_letters(name),
            len(path),
            path,
        )

    return heapq.nsmallest(_MOST_FOUND, (path for path in paths if has_letters(path.casefold())), key=rank)
