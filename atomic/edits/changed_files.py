"""Finds the files of a workflow that are no longer as a run has stored them."""

from collections.abc import Iterator
from pathlib import Path

from atomic.journal.code_events import Code
from atomic.journal.contents import content_id


def changed_files(code: Code, root: Path) -> list[Path]:
    """Return the paths, from the project's folder `root`, at which today's code differs from this. It blocks."""
    return [path for path, content in _files_that_decide(code) if _content_of(root / path) != content]


def _files_that_decide(code: Code) -> Iterator[tuple[Path, str | None]]:
    """Yield a version's files with their contents' ids, and with `None` those that would take over its imports."""
    own = {Path(file.path): file.content for file in code.files}
    yield from own.items()
    for file in code.files[1:]:
        path = Path(file.path)
        packages = [path.with_suffix("") / "__init__.py"]
        if "." in file.module and file.module.partition(".")[0] != "atomic":
            packages.append(path.parent / "__init__.py")
        yield from ((package, None) for package in packages if package not in own)


def _content_of(file: Path) -> str | None:
    try:
        return content_id(file.read_bytes())
    except OSError:
        return None
