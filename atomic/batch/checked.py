"""A batch's checked rows, each with the launch key that makes it run once. They wait on disk, and not in memory."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.batch.reading import Row
from atomic.journal.codec import Codec, as_json
from atomic.values.errors import InvalidInput, NotStorable
from atomic.values.records import Json

MOST_MISTAKES = 20


def digest(data: object) -> str:
    """Return a short hash of JSON data. It goes into launch keys, so it must never change."""
    return hashlib.blake2b(json.dumps(data, sort_keys=True).encode(), digest_size=12).hexdigest()


@attrs.frozen
class CheckedRow:
    """A row whose inputs are valid, and its run if it has one."""

    number: int
    key: str
    """From the inputs that it gives, so that rows can be added, removed and reordered, and defaults can change."""
    inputs: str
    run_id: str | None
    finished: bool


class CheckedRows:
    """The rows of one batch, numbered from 1."""

    def __init__(self, workflow: Workflow[Any]) -> None:
        self.workflow = workflow
        self.size = 0
        self._codec = Codec(workflow.namespace)
        self._content = hashlib.blake2b(digest_size=12)
        self._db = sqlite3.connect("", check_same_thread=False)  # A private file that goes when the process does.
        self._db.execute("create table rows (number integer primary key, key, inputs, run_id, finished default 0)")

    @property
    def content(self) -> str:
        """A hash of all the rows."""
        return self._content.hexdigest()

    def add(self, rows: Iterable[Row]) -> None:
        """Check and keep all the rows. Raises `InvalidInput` with the place of each mistake."""
        mistakes: list[str] = []
        self._db.execute("create table seen (digest primary key, times) without rowid")
        for line, row in rows:
            self.size += 1
            try:
                self._add(row)
            except (InvalidInput, NotStorable) as error:
                place = f"Row {self.size} (line {line})" if line else f"Row {self.size}"
                problems = str(error).removeprefix(f"Workflow {self.workflow.name!r} cannot start.\n").splitlines()
                mistakes += [f"{place}: {problem}" for problem in problems]
            if len(mistakes) >= MOST_MISTAKES:
                mistakes.append("The rows after that one are not checked yet.")
                break
        if mistakes:
            raise InvalidInput("\n".join(["No row was started.", *mistakes]))

    def _add(self, row: object) -> None:
        if isinstance(row, InvalidInput):
            raise row
        if not isinstance(row, Mapping):
            raise InvalidInput("It must be an object that maps the names of inputs to their values.")
        inputs = self._checked(row)
        same = digest(inputs)
        if any(isinstance(value, dict | list) for value in row.values()) and self._checked(row) != inputs:
            same = digest(as_json(row))  # Checking generates an id or a time, which would make it a new row each time.
        self._content.update(same.encode())
        count = "insert into seen values (?, 1) on conflict (digest) do update set times = times + 1 returning times"
        (times,) = self._db.execute(count, [same]).fetchone()
        values = [self.size, f"{same}-{times}", json.dumps(inputs)]
        self._db.execute("insert into rows (number, key, inputs) values (?, ?, ?)", values)

    def _checked(self, row: Mapping[str, object]) -> dict[str, Json]:
        """Return the inputs that the row gives, converted to their types and encoded."""
        checked = self.workflow.check_inputs(row)
        return {name: self._codec.encode(checked[name]) for name in row}

    def __getitem__(self, number: int) -> CheckedRow:
        return CheckedRow(*self._db.execute("select * from rows where number = ?", [number]).fetchone())

    def __iter__(self) -> Iterator[CheckedRow]:
        return map(self.__getitem__, range(1, self.size + 1))

    def inputs(self, row: CheckedRow) -> dict[str, Any]:
        """Return a row's inputs, with their own types."""
        return {name: self._codec.decode(value) for name, value in json.loads(row.inputs).items()}

    def note_run(self, row: CheckedRow, run_id: str, finished: bool = False) -> None:
        """Record a row's run, and whether it needs no more work."""
        self._db.execute("update rows set run_id = ?, finished = ? where number = ?", [run_id, finished, row.number])

    def close(self) -> None:
        """Discard the rows."""
        self._db.close()
