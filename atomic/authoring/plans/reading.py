"""Reads a plan's TOML, and says what is wrong with it by node and field."""

import functools
import os
import re
import tomllib
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import attrs

from atomic.values import limits
from atomic.values.errors import InvalidDefinition
from atomic.values.spelling import did_you_mean

_KINDS = {str: "text in quotes", bool: "true or false", list: "a list"}
_PROBLEMS_SHOWN = 20


@attrs.frozen
class PlanNode:
    """One agent's part of a plan. Its output, which no other node has, identifies it from one revision to the next."""

    title: str
    instructions: str
    inputs: tuple[str, ...]
    output: str
    phase: str | None
    model: str | None
    agent: str | None


@attrs.frozen
class Plan:
    """One revision of a plan, as its TOML gives it."""

    title: str
    cwd: str
    parallel: bool
    sources: dict[str, str]
    """The file of each initial handoff, by the handoff's name."""
    nodes: tuple[PlanNode, ...]
    warnings: tuple[str, ...] = attrs.field(default=(), eq=False)
    """What it asks for, and does not get."""


@attrs.frozen
class Loaded:
    """A plan's text with all that it takes from the disk: its folder, and the content of each initial handoff."""

    text: str
    cwd: Path
    handoffs: dict[str, bytes]


class _Table:
    """Reads the fields of one TOML table.

    A wrong field is added to `problems` and read as empty, so that one reading finds every mistake.
    """

    def __init__(self, values: dict[str, Any], place: str, known: Collection[str], problems: list[str]) -> None:
        self._values = values
        self._place = place
        self._problems = problems
        for key in values:
            if key not in known:
                hint = did_you_mean(key.lower(), known)
                if place and key in _PLAN_KEYS:
                    hint = " If it is the plan's, move it above the first [[table]]."
                self.report(key, f"there is no such field.{hint}")

    def report(self, key: str, problem: str) -> None:
        """Note a problem with one of the table's fields."""
        self._problems.append(f"{self._place}{key}: {problem}")

    def get(self, key: str, kind: type, *, required: bool = False) -> Any:
        """Return a field, or the empty value of its type if it is missing or wrong. Text is stripped."""
        value = self._values.get(key)
        if value is not None and not isinstance(value, kind):
            self.report(key, f"expected {_KINDS[kind]}, got {value!r:.60}.")
            return kind()
        if isinstance(value, str):
            value = value.replace("\r\n", "\n").strip()
        if required and not value:
            self.report(key, "it is missing." if value is None else "it is empty.")
        return value or kind()

    def tables(self, key: str, *, required: bool = False) -> list[dict[str, Any]]:
        """Return the `[[key]]` tables."""
        value = self._values.get(key, [])
        if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
            self.report(key, f"begin each with [[{key}]], in double brackets.")
            return []
        if required and not value:
            self.report(key, f"there is none. Add a [[{key}]] table.")
        if len(value) > limits.PLAN_NODES:
            self.report(key, f"there are {len(value)}, and a plan may have {limits.PLAN_NODES}.")
            return []
        return value

    def file_name(self, key: str, taken: dict[str, str]) -> str:
        """Return a field that must be a file name which is not yet in `taken`, and add it there."""
        name: str = self.get(key, str, required=True)
        # On macOS, names that differ only in case or in the encoding of their accents are one file.
        same = unicodedata.normalize("NFC", name).casefold()
        if "/" in name or "\\" in name or name in (".", ".."):
            self.report(key, f"{name!r} is a path. Give a single file name.")
        elif len(name.encode()) > 200 or not name.isprintable():
            self.report(key, f"{name!r:.60} cannot be a file's name.")
        elif name and same in taken:
            self.report(key, f"{name!r} is already taken by {taken[same]}.")
        taken.setdefault(same, self._place.removesuffix(", "))
        return name


_PLAN_KEYS = ("title", "cwd", "parallel", "handoffs", "nodes")
_PROFILE_KEYS = ("execution_profile_id", "execution_profile_version")
"""In a plan written for Pontia, these name a profile that is kept on its server."""
_NODE_KEYS = ("type", *attrs.fields_dict(PlanNode), *_PROFILE_KEYS)


def refuse_problems(what: object, problems: list[str]) -> None:
    """Raise `InvalidDefinition` about the plan `what`, if there are any problems."""
    if not problems:
        return
    lines = [f"{what} is no valid plan:", *problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
    raise InvalidDefinition("\n  ".join(lines))


def problem_prefix(kind: str, number: int, name: object) -> str:
    """Return the words that say which table a problem is in, such as `node 2 (Build), `."""
    if name and isinstance(name, str):
        return f"{kind} {number} ({name:.60}), "
    return f"{kind} {number}, "


def _line_named_in(complaint: str, text: str) -> str:
    """Quote the line that TOML's parser complains of. An invisible character in it shows as its escape."""
    place = re.search(r"at line (\d+)", complaint)
    if not place:
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    return f"\n  {line[:200]!r}"


@functools.lru_cache(16)  # Each view of a plan's run reads its latest revision.
def parse(text: str, what: object = "This") -> Plan:
    """Return the plan in a text, and touch no file. Raises `InvalidDefinition`, which calls the text `what`."""
    problems: list[str] = []
    try:
        top = _Table(tomllib.loads(text), "", _PLAN_KEYS, problems)
    except (ValueError, RecursionError) as error:
        raise InvalidDefinition(f"{what} is not valid TOML: {error}{_line_named_in(str(error), text)}") from None
    title = top.get("title", str, required=True)
    cwd = top.get("cwd", str)
    parallel = top.get("parallel", bool)
    taken: dict[str, str] = {}
    sources = {}
    nodes = []
    warnings = []
    for number, values in enumerate(top.tables("handoffs"), 1):
        table = _Table(values, problem_prefix("handoff", number, values.get("name")), ("name", "source"), problems)
        sources[table.file_name("name", taken)] = table.get("source", str, required=True)
    known = set(sources)
    for number, values in enumerate(top.tables("nodes", required=True), 1):
        table = _Table(values, problem_prefix("node", number, values.get("title")), _NODE_KEYS, problems)
        node = _node(table, known, taken)
        nodes.append(node)
        known.add(node.output)
        if keys := [key for key in _PROFILE_KEYS if key in values]:
            advice = "Put the profile's prompt in `instructions`, and name its `agent` and `model`."
            prefix = problem_prefix("node", number, node.title)
            warnings.append(f"{prefix}{' and '.join(keys)}: no effect in Atomic. {advice}")
    refuse_problems(what, problems)
    return Plan(" ".join(title.split()), cwd or ".", parallel, sources, tuple(nodes), tuple(warnings))


def _node(table: _Table, known: set[str], taken: dict[str, str]) -> PlanNode:
    """Return the node in a table. Its inputs must be among the `known` handoffs and outputs."""
    kind = table.get("type", str)
    if kind.lower() not in ("", "agent"):
        table.report("type", f'the only type is "agent", not {kind!r}.')
    inputs = [name.strip() if isinstance(name, str) else repr(name) for name in table.get("inputs", list)]
    for name in [name for name in inputs if name not in known][:3]:
        table.report("inputs", f"{name!r} is no handoff, and no earlier node's output.{did_you_mean(name, known)}")
    return PlanNode(
        title=" ".join(table.get("title", str, required=True).split()),
        instructions=table.get("instructions", str, required=True),
        inputs=tuple(dict.fromkeys(inputs)),
        output=table.file_name("output", taken),
        phase=table.get("phase", str) or None,
        model=table.get("model", str) or None,
        agent=table.get("agent", str) or None,
    )


def decoded(content: bytes, what: object) -> str:
    """Return the text of a plan's file. Raises `InvalidDefinition` if it is too large, or is not UTF-8."""
    if len(content) > limits.PLAN_BYTES:
        raise InvalidDefinition(f"{what} is larger than 1 MiB. Put long texts in handoffs.")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise InvalidDefinition(f"{what} is not UTF-8, which TOML must be: {error}") from None


def _read(path: Path, most: int) -> bytes:
    """Return a plain file's content, up to one byte more than `most`."""
    try:
        if os.path.isfile(path):
            with path.open("rb") as file:
                return file.read(most + 1)
    except OSError as error:
        raise InvalidDefinition(f"{path} cannot be read: {error.strerror}.") from None
    raise InvalidDefinition(f"There is no file {path}.")


def read_plan(path: Path) -> bytes:
    """Return the bytes of a plan's file. Raises `InvalidDefinition`."""
    return _read(path, limits.PLAN_BYTES)


def load(path: Path, content: bytes | None = None) -> Loaded:
    """Read a plan, unless given its `content`, and the handoffs beside it. Raises `InvalidDefinition`."""

    def beside(written: str) -> Path:
        return Path(os.path.realpath(path.parent / os.path.expanduser(written.replace("\0", "\\0"))))

    text = decoded(read_plan(path) if content is None else content, path)
    plan = parse(text, path)
    cwd = beside(plan.cwd)
    problems = []
    if not os.path.isdir(cwd):
        problems.append(f"cwd: There is no folder {cwd}.")
    handoffs = {}
    for number, (name, source) in enumerate(plan.sources.items(), 1):
        try:
            handoffs[name] = _read(beside(source), limits.PLAN_HANDOFF_BYTES)
            if len(handoffs[name]) > limits.PLAN_HANDOFF_BYTES:
                raise InvalidDefinition(f"{source} is larger than 16 MiB.")
        except InvalidDefinition as error:
            problems.append(f"{problem_prefix('handoff', number, name)}source: {error}")
    refuse_problems(path, problems)
    return Loaded(text, cwd, handoffs)


def check_revision(old: Plan, text: str, finished: Collection[str], what: object) -> Plan:
    """Return the plan that a replanner proposes, or raise `InvalidDefinition`.

    An agent wrote it, so it may not reach a folder, file, model or agent that the old plan did not have. Nor may it
    change a node whose output is in `finished`.
    """
    new = parse(text, what)
    problems = []
    if new.cwd != old.cwd:
        problems.append("cwd: a revision cannot change it.")
    if new.sources != old.sources:
        problems.append("handoffs: a revision cannot change them.")
    kept = {node.output: node for node in new.nodes}
    for node in old.nodes:
        if node.output in finished and kept.get(node.output) != node:
            problems.append(f"node {node.title!r} has finished, so it must stay exactly as it was.")
    for field in ("model", "agent"):
        allowed = {None, *(getattr(node, field) for node in old.nodes)}
        for number, node in enumerate(new.nodes, 1):
            if getattr(node, field) not in allowed:
                prefix = problem_prefix("node", number, node.title)
                problems.append(f"{prefix}{field}: use only one that the plan names.")
    refuse_problems(what, problems)
    return new
