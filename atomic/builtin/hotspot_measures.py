"""How often files change, by git's history, and how complex they are, by their indentation."""

import itertools
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import attrs

from atomic import InvalidInput

MOST_MEASURED = 2000
LARGEST_SOURCE = 2 * 1024 * 1024
LONGEST_MEAN_LINE = 200  # Anything wider is minified.
_NOT_WRITTEN_HERE = re.compile(
    r"(^|/)(vendor|third_party|node_modules)/|[.-]lock(\.\w+)?$|\.min\.\w+$|(\.pb\.\w+|_pb2\.pyi?|go\.sum|\.snap)$"
)
_NOT_CODE = re.compile(
    r"\.(md|mdx|rst|txt|adoc|json[cl5]?|ya?ml|toml|ini|cfg|xml|[ct]sv|svg|pot?|map|log|ipynb|patch|diff)$"
    r"|(^|/)(\.[^/.]+|licen[cs]e|copying|notice|authors|changelog|changes|news|readme)$",
    re.IGNORECASE,
)
_EXCLUDE_GENERATED = [
    f":(exclude,attr:linguist-{mark}{value})" for mark in ("generated", "vendored") for value in ("", "=true")
]


# A problem that a reviewer found at one line, and how to fix it.
@attrs.frozen
class Problem:
    line: int
    problem: str
    fix: str


# What a reviewer says of one file.
@attrs.frozen
class Review:
    summary: str
    problems: list[Problem]


# A source file, with how often it changed and how complex it is.
@attrs.frozen
class Hotspot:
    path: str
    """From the repository's root."""
    changes: int
    lines: int = 0
    depth: int = 0
    """Of the deepest line."""
    complexity: int = 0
    """Each line counts once, and once more for each level that it is indented."""
    score: int = 0
    """Changes times complexity, as a percentage of the highest."""
    review: Review | None = None


# What a repository's latest commits show about its source files.
@attrs.frozen
class History:
    root: Path
    commits: int
    since: str | None
    shallow: bool
    total: int
    files: list[Hotspot]
    """Those of the total that are worth measuring."""


def _git(folder: Path, *words: str) -> str:
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", "-C", folder, *words],
            capture_output=True,
            env=os.environ | {"LC_ALL": "C"},
        )
    except FileNotFoundError:
        raise InvalidInput("hotspots needs git, which is not on the PATH.") from None
    if b"not a git repository" in done.stderr:
        raise InvalidInput(f"{folder} is not in a git repository. Run hotspots in one, or name one with path=FOLDER.")
    if done.returncode:
        raise InvalidInput(f"git cannot read {folder}: {os.fsdecode(done.stderr).strip().removeprefix('fatal: ')}")
    return os.fsdecode(done.stdout)


def count_changes(log: str) -> tuple[Counter[str], list[str]]:
    """Return how many commits changed each file, under its latest name, and the commits' dates.

    `log` is the output of `git log --name-status -z`, with the newest commit first.
    """
    changes: Counter[str] = Counter()
    dates: list[str] = []
    latest: dict[str, str] = {}
    fields = iter(log.split("\0"))
    for field in filter(None, map(str.strip, fields)):
        if field[0].isdigit():
            dates.append(field)
        elif field[0] == "R":
            old, new = next(fields), next(fields)
            latest[old] = latest.get(new, new)
        else:
            name = next(fields)
            changes[latest.get(name, name)] += 1
    return changes, dates


def read_history(cwd: Path, path: Path | None, commits: int) -> History:
    """Return the source files under `path` that the latest commits changed, or raise `InvalidInput` if git fails."""
    folder = cwd / (path or "")
    shallow, _, top = _git(folder, "rev-parse", "--is-shallow-repository", "--show-toplevel").partition("\n")
    root = Path(top.removesuffix("\n"))
    within = []
    if path and folder.resolve() != root:
        within.append(f":(literal){folder.resolve()}")
    # Only exact renames are followed: finding the others reads every file, which a partial clone must first fetch.
    shape = ["--format=%cs", "--name-status", "-z", "-M100%", "--root", "--no-merges", "--no-show-signature"]
    log = _git(root, "log", f"--max-count={commits}", *shape, "--ignore-missing", "HEAD", "--", *within)
    changes, dates = count_changes(log)
    tracked = set(_git(root, "ls-files", "-z", "--", *(within or ["."]), *_EXCLUDE_GENERATED).split("\0"))
    written = [name for name in tracked - {""} if not _NOT_WRITTEN_HERE.search(name)]
    sources = [name for name in written if not _NOT_CODE.search(name)] or written
    sizes = {name: _measurable_size(root / name) for name in sources if changes[name]}
    sizes = {name: size for name, size in sizes.items() if size}
    likeliest = sorted(sizes, key=lambda name: (-changes[name] * sizes[name], name))[:MOST_MEASURED]
    files = [Hotspot(name, changes[name]) for name in likeliest]
    since = min(dates, default=None)
    return History(root, commits=len(dates), since=since, shallow=shallow == "true", total=len(sizes), files=files)


def _measurable_size(file: Path) -> int:
    """Return a file's size, or 0 for a link, a submodule, a deleted file, or one too large to be hand-written."""
    if not os.path.isfile(file) or file.is_symlink():
        return 0
    size = file.stat().st_size
    return size if size <= LARGEST_SOURCE else 0


def depths(source: bytes) -> list[int]:
    """Return the indentation level of each line that is not blank, in the step that this file indents by."""
    lines = [line.expandtabs(4) for line in source.splitlines() if line.strip()]
    indents = [len(line) - len(line.lstrip()) for line in lines]
    steps = Counter(after - before for before, after in itertools.pairwise(indents) if after - before > 1)
    step = max(steps, key=steps.__getitem__, default=4)
    return [indent // step for indent in indents]


def measure(root: Path, files: list[Hotspot]) -> list[Hotspot]:
    """Return the files with their lines, depth and complexity, leaving out unreadable, binary and minified ones."""
    measured = []
    for file in files:
        if not os.access(root / file.path, os.R_OK):
            continue
        source = (root / file.path).read_bytes()
        if b"\0" in source:
            continue
        levels = depths(source)
        if levels and len(source) <= LONGEST_MEAN_LINE * len(levels):
            lines = len(levels)
            measured.append(attrs.evolve(file, lines=lines, depth=max(levels), complexity=lines + sum(levels)))
    return measured


def hottest(files: list[Hotspot], top: int) -> list[Hotspot]:
    """Return the `top` files by changes times complexity, each with its score."""
    weights = {file.path: file.changes * file.complexity for file in files}
    ranked = sorted(files, key=lambda file: (-weights[file.path], file.path))[:top]
    return [attrs.evolve(file, score=round(100 * weights[file.path] / weights[ranked[0].path])) for file in ranked]
