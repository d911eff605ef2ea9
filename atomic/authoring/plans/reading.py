"""Reads a plan's TOML, and says what is wrong with it by node and field."""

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


@attrs.frozen
class Node:
    """Its output, which no other node has, identifies it from one revision to the next."""

    title: str
    instructions: str
    inputs: tuple[str, ...]
    output: str
    phase: str | None
    model: str | None
    agent: str | None


@attrs.frozen
class Plan:
    title: str
    cwd: str
    parallel: bool
    sources: dict[str, str]
    """The file of each initial handoff, by the handoff's name."""
    nodes: tuple[Node, ...]


@attrs.frozen
class Loaded:
    """A plan with all that it takes from the disk."""

    text: str
    cwd: Path
    handoffs: dict[str, bytes]


class _Table:
    """Adds to `problems`, and goes on with a blank, so that one reading finds every mistake."""

    def __init__(self, values: dict[str, Any], place: str, known: Collection[str], problems: list[str]) -> None:
        self._values, self._place, self._problems = values, place, problems
        for key in values:
            if key not in known:
                hint = did_you_mean(key.lower(), known)
                if place and key in _PLAN_KEYS:
                    hint = " If it is the plan's, move it above the first [[table]]."
                self.fault(key, f"there is no such field.{hint}")

    def fault(self, key: str, problem: str) -> None:
        self._problems.append(f"{self._place}{key}: {problem}")

    def get(self, key: str, kind: type, *, required: bool = False) -> Any:
        value = self._values.get(key)
        if value is not None and not isinstance(value, kind):
            self.fault(key, f"expected {_KINDS[kind]}, got {value!r:.60}.")
            return kind()
        value = value.replace("\r\n", "\n").strip() if isinstance(value, str) else value
        if required and not value:
            self.fault(key, "it is missing." if value is None else "it is empty.")
        return value or kind()

    def tables(self, key: str, *, required: bool = False) -> list[dict[str, Any]]:
        value = self._values.get(key, [])
        if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
            self.fault(key, f"begin each with [[{key}]], in double brackets.")
            return []
        if required and not value:
            self.fault(key, f"there is none. Add a [[{key}]] table.")
        if len(value) > limits.PLAN_NODES:
            self.fault(key, f"there are {len(value)}, and a plan may have {limits.PLAN_NODES}.")
            return []
        return value

    def file_name(self, key: str, taken: dict[str, str]) -> str:
        """Names that differ only in case or accents' encoding are one file on macOS."""
        name: str = self.get(key, str, required=True)
        same = unicodedata.normalize("NFC", name).casefold()
        if "/" in name or "\\" in name or name in (".", ".."):
            self.fault(key, f"{name!r} is a path. Give a single file name.")
        elif len(name.encode()) > 200 or not name.isprintable():
            self.fault(key, f"{name!r:.60} cannot be a file's name.")
        elif name and same in taken:
            self.fault(key, f"{name!r} is already taken by {taken[same]}.")
        taken.setdefault(same, self._place.removesuffix(", "))
        return name


_PLAN_KEYS = ("title", "cwd", "parallel", "handoffs", "nodes")
_NODE_KEYS = ("type", *attrs.fields_dict(Node))


def refuse(what: object, problems: list[str]) -> None:
    if problems:
        more = [f"and {len(problems) - 20} more"] * (len(problems) > 20)
        raise InvalidDefinition("\n  ".join([f"{what} is no valid plan:", *problems[:20], *more]))


def place_of(kind: str, number: int, name: object) -> str:
    return f"{kind} {number}" + (f" ({name:.60})" if name and isinstance(name, str) else "") + ", "


def _line_named_in(complaint: str, text: str) -> str:
    """Quote the line that TOML's parser complains of. An invisible character in it shows as its escape."""
    place = re.search(r"at line (\d+)", complaint)
    if not place:
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    return f"\n  {line[:200]!r}"


def parse(text: str, what: object = "This") -> Plan:
    """Raises `InvalidDefinition`. It touches no file."""
    problems: list[str] = []
    try:
        top = _Table(tomllib.loads(text), "", _PLAN_KEYS, problems)
    except (ValueError, RecursionError) as error:
        raise InvalidDefinition(f"{what} is not valid TOML: {error}{_line_named_in(str(error), text)}") from None
    title, cwd, parallel = top.get("title", str, required=True), top.get("cwd", str), top.get("parallel", bool)
    taken: dict[str, str] = {}
    sources, nodes = {}, []
    for number, values in enumerate(top.tables("handoffs"), 1):
        table = _Table(values, place_of("handoff", number, values.get("name")), ("name", "source"), problems)
        sources[table.file_name("name", taken)] = table.get("source", str, required=True)
    known = set(sources)
    for number, values in enumerate(top.tables("nodes", required=True), 1):
        table = _Table(values, place_of("node", number, values.get("title")), _NODE_KEYS, problems)
        nodes.append(node := _node(table, known, taken))
        known.add(node.output)
    refuse(what, problems)
    return Plan(" ".join(title.split()), cwd or ".", parallel, sources, tuple(nodes))


def _node(table: _Table, known: set[str], taken: dict[str, str]) -> Node:
    if (kind := table.get("type", str)).lower() not in ("", "agent"):
        table.fault("type", f'the only type is "agent", not {kind!r}.')
    inputs = [name.strip() if isinstance(name, str) else repr(name) for name in table.get("inputs", list)]
    for name in [name for name in inputs if name not in known][:3]:
        table.fault("inputs", f"{name!r} is no handoff, and no earlier node's output.{did_you_mean(name, known)}")
    return Node(
        " ".join(table.get("title", str, required=True).split()),
        table.get("instructions", str, required=True),
        tuple(dict.fromkeys(inputs)),
        table.file_name("output", taken),
        *(table.get(key, str) or None for key in ("phase", "model", "agent")),
    )


def decoded(content: bytes, what: object) -> str:
    if len(content) > limits.PLAN_BYTES:
        raise InvalidDefinition(f"{what} is larger than 1 MiB. Put long texts in handoffs.")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise InvalidDefinition(f"{what} is not UTF-8, which TOML must be: {error}") from None


def _read(path: Path, most: int) -> bytes:
    try:
        if os.path.isfile(path):
            with path.open("rb") as file:
                return file.read(most + 1)
    except OSError as error:
        raise InvalidDefinition(f"{path} cannot be read: {error.strerror}.") from None
    raise InvalidDefinition(f"There is no file {path}.")


def load(path: Path) -> Loaded:
    """Paths are relative to the file. Raises `InvalidDefinition`."""

    def beside(written: str) -> Path:
        return Path(os.path.realpath(path.parent / os.path.expanduser(written.replace("\0", "\\0"))))

    text = decoded(_read(path, limits.PLAN_BYTES), path)
    plan, handoffs = parse(text, path), {}
    problems = [] if os.path.isdir(cwd := beside(plan.cwd)) else [f"cwd: There is no folder {cwd}."]
    for number, (name, source) in enumerate(plan.sources.items(), 1):
        try:
            handoffs[name] = _read(beside(source), limits.PLAN_HANDOFF_BYTES)
            if len(handoffs[name]) > limits.PLAN_HANDOFF_BYTES:
                raise InvalidDefinition(f"{source} is larger than 16 MiB.")
        except InvalidDefinition as error:
            problems.append(f"{place_of('handoff', number, name)}source: {error}")
    refuse(path, problems)
    return Loaded(text, cwd, handoffs)


def check_revision(old: Plan, text: str, finished: Collection[str], what: object) -> Plan:
    """An agent wrote it, so it may not reach a folder, file, model or agent that the plan did not have."""
    new = parse(text, what)
    problems = ["cwd: a revision cannot change it."] * (new.cwd != old.cwd)
    problems += ["handoffs: a revision cannot change them."] * (new.sources != old.sources)
    kept = {node.output: node for node in new.nodes}
    for node in old.nodes:
        if node.output in finished and kept.get(node.output) != node:
            problems.append(f"node {node.title!r} has finished, so it must stay exactly as it was.")
    for field in ("model", "agent"):
        allowed = {None, *(getattr(node, field) for node in old.nodes)}
        for number, node in enumerate(new.nodes, 1):
            if getattr(node, field) not in allowed:
                problems.append(f"{place_of('node', number, node.title)}{field}: use only one that the plan names.")
    refuse(what, problems)
    return new
