"""The `grep` and `find` tools, on ripgrep."""

import functools
import os
import shutil
import subprocess
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import attrs
import trio

from atomic.agent.tools.limits import MOST_LINES, at_least, clip, first_page
from atomic.agent.tools.protocol import ToolError
from atomic.agent.tools.workspace import Workspace
from atomic.system.groups import read_until
from atomic.system.processes import Processes

_PATIENCE = 120
_WIDEST_LINE = 500
_ALWAYS = ("--no-config", "--no-messages", "--hidden", "--no-require-git", "--null", "--sort=path")
_IncludeIgnored = Annotated[bool, "Also look in what .gitignore lists, such as installed packages."]


@functools.cache
def ripgrep() -> str:
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    return shutil.which("rg", path=os.pathsep.join([*folders, *os.get_exec_path()])) or "rg"


@attrs.frozen
class Searching:
    workspace: Workspace
    processes: Processes

    async def grep(
        self,
        pattern: Annotated[str, "A regular expression, in ripgrep's syntax."],
        path: Annotated[str, "A file or folder."] = ".",
        glob: Annotated[str | None, "Only files that match, such as *.py."] = None,
        ignore_case: bool = False,
        literal: Annotated[bool, "The pattern is plain text."] = False,
        context: Annotated[int, "Lines to show around each match."] = 0,
        limit: Annotated[int, "The most lines to return."] = 200,
        include_ignored: _IncludeIgnored = False,
    ) -> str:
        """Search the content of files, giving path:line:text. It skips binary files and what .gitignore lists."""
        at_least(0, context=context)
        options = ["--line-number", "--with-filename", "--no-heading", "--no-context-separator", "--crlf"]
        options += [f"--context={context}", f"--max-columns={8 * _WIDEST_LINE}", "--max-columns-preview"]
        options += ["--ignore-case"] * ignore_case + ["--fixed-strings"] * literal + [f"--regexp={pattern}"]
        options += ["--no-ignore"] * include_ignored

        def describe(name: str, rest: str) -> str:
            separator = rest.lstrip("0123456789")[:1]  # A colon for a match, and a hyphen for its context.
            return name + separator + clip(rest.rstrip("\r"), _WIDEST_LINE)

        return await self._search(options, path, glob, limit, b"\n", describe) or "No matches."

    async def find(
        self,
        pattern: Annotated[str, "A glob. *.py matches at any depth; one with a slash, as src/**/*.py, starts at path."],
        path: Annotated[str, "A folder."] = ".",
        limit: Annotated[int, "The most paths to return."] = 1000,
        include_ignored: _IncludeIgnored = False,
    ) -> str:
        """Find files by name. It skips the folders that .gitignore lists."""
        options = ["--files"] + ["--no-ignore"] * include_ignored
        return await self._search(options, path, pattern, limit, b"\0", lambda name, _: name) or "No files match."

    def _locate(self, path: str) -> tuple[Path, str]:
        """The folder to run in, from which globs start, and what to search there."""
        with self.workspace.reading(path) as real:
            real.stat()
            if not (real.is_dir() or real.is_file()):
                raise ToolError(f"{path} is neither a file nor a folder.")
            return (real, ".") if real.is_dir() else (real.parent, f"./{real.name}")

    async def _search(
        self, options: list[str], path: str, glob: str | None, limit: int, end: bytes, describe: Callable[..., str]
    ) -> str:
        at_least(1, limit=limit)
        limit = min(limit, MOST_LINES)
        folder, target = await trio.to_thread.run_sync(self._locate, path, abandon_on_cancel=True)
        # ripgrep lets a glob override .gitignore, so one that matches every folder is left out.
        globs = [] if glob in (None, "", "*", "**", "**/*") else [f"--glob={str(glob).removeprefix('./')}"]
        command = [ripgrep(), *_ALWAYS, *options, *globs, "--glob=!.git", "--", target]
        if "\0" in "".join(command):
            raise ToolError("A pattern cannot hold a NUL character.")
        found: list[str] = []
        pending, errors = bytearray(), bytearray()
        enough = trio.move_on_after(_PATIENCE)

        @functools.lru_cache(1)
        def shown(name: bytes) -> str | None:
            file = folder / os.fsdecode(name)
            return self.workspace.show(file) if name.startswith(b"./") and self.workspace.may_read(file) else None

        async def take(chunk: bytes) -> None:
            *records, pending[:] = (bytes(pending) + chunk).split(end)
            for record in records:
                name, named, rest = record.partition(b"\0")
                if (named or end == b"\0") and (file := shown(name)):  # Otherwise a note about a binary file.
                    found.append(describe(file, rest.decode(errors="replace")))
                if len(found) > limit:
                    return enough.cancel()

        async def complain(chunk: bytes) -> None:
            errors.extend(chunk[: 4000 - len(errors)])

        pipe = subprocess.PIPE
        async with self.processes.open(command, cwd=folder, stdout=pipe, stderr=pipe) as rg:
            with enough:
                await read_until(rg.wait, {rg.stdout: take, rg.stderr: complain})
        if rg.returncode == 2 and errors and not found:
            raise ToolError(errors.decode(errors="replace").strip())
        page, more = first_page(found, limit)
        if more:
            page.append(f"[There is more than these {len(page)} lines. Narrow the search, or raise limit.]")
        elif enough.cancelled_caught:
            page.append(f"[The search was stopped after {_PATIENCE} seconds. Give it a smaller folder.]")
        return "\n".join(page)
