"""The `grep` and `find` tools, on ripgrep."""

import functools
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Annotated, BinaryIO

import attrs
import msgspec
import trio

from atomic.agent.tools.file_access import FileAccess
from atomic.agent.tools.protocol import ToolError
from atomic.agent.tools.skipped import Skipped
from atomic.agent.tools.truncation import clip, first_page, require_at_least
from atomic.system.groups import read_until
from atomic.system.processes import Processes
from atomic.values import limits

_WIDEST_LINE = 500
_FOLDERS_AT_ONCE = 200  # The length of a command is limited.
_COMMON_OPTIONS = ("--no-config", "--no-ignore-messages", "--hidden", "--no-require-git", "--null", "--sort=path")
_GLOB_SYNTAX = re.compile(r"[*?\[\]{}\\]")
_GLOB_LEAVING_FOLDER = re.compile(r"(^|[/{,!])\.\.?/|(^!|[{,])(/|~/)")
_FILE_RECORD = re.compile(rb"(?P<name>[^\0]*)\0")
_LINE_RECORD = re.compile(rb"(?P<name>[^\0]*?)(?:\0(?P<line>.*)|: binary file matches \(found .*)\n")
_LIST_UTF_16 = ("--files-with-matches", "--text", r"--regexp=(?-u)^\x00?(?:[\t -~]\x00){4}")
"""Lists the files in which a line starts as UTF-16 text does. ripgrep has decoded those with a byte order mark."""


@functools.cache
def ripgrep() -> str:
    """Return the ripgrep program to run. The one that was installed with Atomic comes before any on the PATH."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    return shutil.which("rg", path=os.pathsep.join([*folders, *os.get_exec_path()])) or "rg"


class _Scope(msgspec.Struct, frozen=True):
    """The files that one search covers."""

    processes: Processes
    folder: Path
    targets: Sequence[str]
    glob: str | None
    include_ignored: bool

    async def run(
        self,
        options: Sequence[str],
        take_output: Callable[[bytes], Awaitable[None]],
        read_log: Callable[[BinaryIO], None],
    ) -> int | None:
        """Run ripgrep over these files, and return its exit status. `read_log` gets its standard error, in a thread."""
        command = [ripgrep(), *_COMMON_OPTIONS, *options]
        if self.include_ignored:
            command.append("--no-ignore")
        if self.glob:
            command.append(f"--glob={self.glob}")
        command += ["--glob=!.git", "--", *self.targets]
        # A file, because ripgrep logs in tiny pieces, and through a pipe each would wake the event loop.
        with tempfile.TemporaryFile() as log:
            try:
                async with self.processes.open(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=log) as rg:
                    await read_until(rg.wait, {rg.stdout: take_output})
            finally:
                with trio.CancelScope(shield=True):  # A search that is stopped still reports what it could not read.
                    await trio.to_thread.run_sync(read_log, log)
        return rg.returncode

    async def list_files(
        self, options: Sequence[str], read_log: Callable[[BinaryIO], None] = lambda _: None
    ) -> list[bytes]:
        """Return the names that ripgrep prints with these options."""
        output = bytearray()

        async def take(chunk: bytes) -> None:
            output.extend(chunk)

        await self.run(options, take, read_log)
        return bytes(output).split(b"\0")[:-1]


async def _find_passed_over(scope: _Scope, skipped: Skipped) -> None:
    """Learn which links and ignored places a search left out, which ripgrep tells only in its debug log.

    With a glob, that log has a line for every file, which takes ten times as long as the search. So the walk is made
    without the glob, and that is then tried only in the folders that hold a link to a file.
    """
    await msgspec.structs.replace(scope, glob=None).list_files(["--files", "--debug"], skipped.read_walk)
    await trio.to_thread.run_sync(skipped.find_links_to_folders, abandon_on_cancel=True)
    if scope.glob is None:
        return
    folders = await trio.to_thread.run_sync(skipped.folders_to_match_again, abandon_on_cancel=True)
    for start in range(0, len(folders), _FOLDERS_AT_ONCE):
        some = msgspec.structs.replace(scope, targets=folders[start : start + _FOLDERS_AT_ONCE])
        await some.list_files(["--files", "--debug", "--max-depth=1"], skipped.read_unmatched)


class Searching(msgspec.Struct, frozen=True):
    """The tools that search files. The model is sent the docstrings of `grep` and `find`."""

    files: FileAccess
    processes: Processes

    async def grep(
        self,
        pattern: str,
        path: str = ".",
        glob: str | None = None,
        ignore_case: bool = False,
        literal: bool = False,
        context: Annotated[int, "Lines around a match."] = 0,
        limit: int = 200,
        include_ignored: bool = False,
    ) -> str:
        """Search files for a ripgrep regular expression. It skips what .gitignore lists."""
        require_at_least(0, context=context)
        options = ["--line-number", "--with-filename", "--no-heading", "--no-context-separator", "--crlf", "--binary"]
        options += [f"--context={context}", f"--max-columns={8 * _WIDEST_LINE}", "--max-columns-preview"]
        options.append(f"--regexp={pattern}")
        if ignore_case:
            options.append("--ignore-case")
        if literal:
            options.append("--fixed-strings")
        nothing = "No matches."
        if not pattern.isascii():
            nothing += "\n[Files were read as UTF-8. This pattern cannot match text in another encoding.]"
        return await self._search(options, path, glob, limit=limit, include_ignored=include_ignored, nothing=nothing)

    async def find(
        self,
        pattern: str,
        path: str = ".",
        limit: int = 1000,
        include_ignored: bool = False,
    ) -> str:
        """Find files by a glob, such as *.py (at any depth) or src/**/*.py. It skips ignored folders."""
        return await self._search(
            ["--files"], path, pattern, limit=limit, include_ignored=include_ignored, nothing="No files match."
        )

    def _locate(self, path: str, glob: str | None) -> tuple[Path, str, str | None]:
        """Return the folder to run in, what to search there, and the glob as it applies from that folder."""
        with self.files.reading(path) as real:
            real.stat()
            if real.is_file():
                return real.parent, f"./{real.name}", None
            if not real.is_dir():
                raise ToolError(f"{path} is neither a file nor a folder.")
        start, glob = _split_glob(real, glob or "")
        with self.files.reading(str(start)) as folder:
            os.scandir(folder).close()  # It fails, with the reason, unless this is a folder that can be listed.
            return folder, ".", glob

    async def _search(
        self, options: list[str], path: str, glob: str | None, *, limit: int, include_ignored: bool, nothing: str
    ) -> str:
        """Run ripgrep, and return its results, or else `nothing`, with notes of where it did not look."""
        require_at_least(1, limit=limit)
        limit = min(limit, limits.TOOL_RESULT_LINES)
        if "\0" in "".join([*options, glob or ""]):
            raise ToolError("A pattern cannot hold a NUL character.")
        folder, target, glob = await trio.to_thread.run_sync(self._locate, path, glob, abandon_on_cancel=True)
        scope = _Scope(self.processes, folder, [target], glob, include_ignored)
        names_only = "--files" in options
        skipped = Skipped(self.files, folder, selects_files=bool(glob and not glob.startswith("!")))
        searching = trio.move_on_after(limits.SEARCH_SECONDS)
        results = _Results(self.files, folder, names_only=names_only, limit=limit, stop_search=searching.cancel)
        found = results.lines
        with searching:
            status = await scope.run(options, results.take, skipped.read_errors)
            await trio.lowlevel.checkpoint_if_cancelled()
            if status == 2 and skipped.errors and not found:
                raise ToolError("\n".join(skipped.errors).strip()[:4000])
            if status not in (0, 1, 2):
                raise ToolError(f"The search did not finish: ripgrep ended with status {status}.")
            if target == ".":
                await _find_passed_over(scope, skipped)
            if not found and not names_only:
                skipped.add_utf_16(await scope.list_files(_LIST_UTF_16))
        if names_only:
            found += await trio.to_thread.run_sync(skipped.linked_files, abandon_on_cancel=True)
        page, more = first_page(found, limit)
        if more:
            page.append(f"[There is more than these {len(page)} lines. Narrow the search, or raise limit.]")
        elif searching.cancelled_caught:
            page.append(f"[The search was stopped after {limits.SEARCH_SECONDS} seconds. Give it a smaller folder.]")
        list_notes = functools.partial(skipped.notes, found_nothing=not found, files_listed=names_only)
        notes = await trio.to_thread.run_sync(list_notes, abandon_on_cancel=True)
        return "\n".join([*(page or [nothing]), *notes])


@attrs.define
class _Results:
    """Turns ripgrep's output into the lines that the model is shown, without the files that the sandbox hides."""

    _files: FileAccess
    _folder: Path
    _names_only: bool
    _limit: int
    _stop_search: Callable[[], None]
    """Is called once there is one line more than the limit, which shows that the results are incomplete."""
    lines: list[str] = attrs.field(factory=list, init=False)
    _incomplete_record: bytes = attrs.field(default=b"", init=False)
    _latest_name: bytes | None = attrs.field(default=None, init=False)
    _latest_shown: str | None = attrs.field(default=None, init=False)

    async def take(self, chunk: bytes) -> None:
        """Take the next bytes that ripgrep printed."""
        pattern = _FILE_RECORD if self._names_only else _LINE_RECORD
        data = self._incomplete_record + chunk
        position = 0
        while len(self.lines) <= self._limit:
            record = pattern.match(data, position)
            if record is None:
                break
            position = record.end()
            file = self._shown_name(record["name"])
            if file and self._names_only:
                self.lines.append(file)
            elif file:
                self.lines.append(_describe_match(file, record["line"]))
        self._incomplete_record = data[position:]
        if len(self.lines) > self._limit:
            self._stop_search()

    def _shown_name(self, name: bytes) -> str | None:
        """Return a file's name for the model, or `None` if it is hidden. A file's matches come together."""
        if name != self._latest_name:
            file = self._folder / os.fsdecode(name)
            self._latest_name = name
            self._latest_shown = self._files.show(file) if self._files.may_read(file) else None
        return self._latest_shown


def _describe_match(file: str, line: bytes | None) -> str:
    if line is None:
        return f"{file}: [This binary file matches.]"
    text = line.decode(errors="replace")
    separator = text.lstrip("0123456789")[:1]  # A colon for a match, and a hyphen for its context.
    return file + separator + clip(text.rstrip("\r"), _WIDEST_LINE)


def _split_glob(start: Path, glob: str) -> tuple[Path, str | None]:
    """Return the folder that a glob names, and the glob to apply there, which is `None` if every file matches.

    ripgrep matches a glob only against paths below the folder that it searches. So the glob's leading folders, which
    may be absolute or hold `~` or `..`, become that folder.
    """
    written = glob
    if glob.startswith("!"):
        _refuse_if_outside(written, glob.replace("!./", "!", 1))
        return start, glob.replace("!./", "!/", 1)
    if glob.startswith("~") and "/" in glob:
        glob = os.path.expanduser(glob)
    anchored = "/" in glob
    if glob.startswith("/"):
        start = Path("/")
    parts = glob.split("/")
    # A name such as [id] is taken as it is written if something has that name.
    while len(parts) > 1 and (not _GLOB_SYNTAX.search(parts[0]) or os.path.isdir(start / parts[0])):
        start /= parts.pop(0)
    rest = "/".join(parts)
    if rest in ("", "**", "**/*") or (rest == "*" and not anchored):
        return start, None  # ripgrep lets a glob override .gitignore, so one that matches every folder is left out.
    _refuse_if_outside(written, rest)
    if os.path.isfile(start / rest):
        rest = _GLOB_SYNTAX.sub(r"\\\g<0>", rest)
    if rest.endswith("/"):
        rest += "**"
    if anchored:
        return start, f"/{rest}"
    return start, f"**/{rest}"


def _refuse_if_outside(written: str, glob: str) -> None:
    if _GLOB_LEAVING_FOLDER.search(glob):
        raise ToolError(
            f"The glob {written} cannot be searched: /, ~, . and .. can only start a glob, before any wildcard,"
            " brace or !. Give the folder as path, and search one folder at a time."
        )
