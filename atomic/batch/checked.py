"""A batch's checked rows, each with the launch key that makes it run once. They wait on disk, and not in memory."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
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


def take_each(rows: Iterable[Row], workflow: Workflow[Any], take: Callable[[int, Mapping[str, object]], None]) -> None:
    """Give `take` each row, with its number. Raises `InvalidInput` with the place of each mistake that it finds."""
    mistakes: list[str] = []
    for number, (line, row) in enumerate(rows, 1):
        try:
            if isinstance(row, InvalidInput):
                raise row
            if not isinstance(row, Mapping):
                raise InvalidInput("It must be an object that maps the names of inputs to their values.")
            take(number, row)
        except (InvalidInput, NotStorable) as error:
            place = f"Row {number} (line {line})" if line else f"Row {number}"
            problems = str(error).removeprefix(f"Workflow {workflow.name!r} cannot start.\n").splitlines()
            mistakes += [f"{place}: {problem}" for problem in problems]
        if len(mistakes) >= MOST_MISTAKES:
            mistakes.append("The rows after that one are not checked yet.")
            break
    if mistakes:
        raise InvalidInput("\n".join(["No row was started.", *mistakes]))


@attrs.frozen
class CheckedRow:
    """A row whose inputs are valid, and its run if it has one."""

    number: int
    key: str
    """From the inputs that it gives, so that rows can be added, removed and reordered, and defaults can change."""
    inputs: str
    details: str
    """The JSON of whatever else its work needs, such as an eval's case and variant."""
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
        self._db.execute(
            "create table rows (number integer primary key, key, inputs, details, run_id, finished default 0)"
        )
        self._db.execute("create table seen (digest primary key, times) without rowid")

    @property
    def content(self) -> str:
        """A hash of all the rows."""
        return self._content.hexdigest()

    def add(self, rows: Iterable[Row]) -> None:
        """Check and keep all the rows. Raises `InvalidInput` with the place of each mistake."""
        take_each(rows, self.workflow, lambda _, row: self.keep(*self.check(row)))

    def check(self, row: Mapping[str, object]) -> tuple[str, dict[str, Json]]:
        """Return a hash that is the same for equal rows, and the row's encoded inputs. Raises `InvalidInput`."""
        inputs = self._checked(row)
        if any(isinstance(value, dict | list) for value in row.values()) and self._checked(row) != inputs:
            # Checking generates an id or a time, which would make it a new row each time.
            return digest(as_json(row)), inputs
        return digest(inputs), inputs

    def keep(self, identity: str, inputs: dict[str, Json], details: Json = None) -> None:
        """Add a row. Its key is its `identity`, with the number of rows that have had that so far."""
        self.size += 1
        self._content.update(identity.encode())
        count = "insert into seen values (?, 1) on conflict (digest) do update set times = times + 1 returning times"
        (times,) = self._db.execute(count, [identity]).fetchone()
        values = [self.size, f"{identity}-{times}", json.dumps(inputs), json.dumps(details)]
        self._db.execute("insert into rows (number, key, inputs, details) values (?, ?, ?, ?)", values)

    def repeat(self, times: int) -> None:
        """Add all the rows again, in their order, until each is there so many times."""
        size = self.size
        for _ in range(times - 1):
            for row in map(self.__getitem__, range(1, size + 1)):
                self.keep(row.key.rpartition("-")[0], json.loads(row.inputs), json.loads(row.details))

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

    def note_run(self, row: CheckedRow, run_id: str | None, finished: bool = False) -> None:
        """Record a row's run, and whether it needs no more work."""
        self._db.execute("update rows set run_id = ?, finished = ? where number = ?", [run_id, finished, row.number])

    def close(self) -> None:
        """Discard the rows."""
        self._db.close()
