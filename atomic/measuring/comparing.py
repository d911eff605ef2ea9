"""Compares two runs step by step. Steps are matched by their keys, as a fork matches them."""

import difflib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import msgspec

from atomic.actors.journal_writer import in_thread, read_state
from atomic.control.files.history import History, history_of
from atomic.control.host import Host
from atomic.fork.fingerprints import is_of_release
from atomic.journal.changes import CHECKOUT, FileEdit, FileVersion
from atomic.journal.codec import plain
from atomic.journal.contents import read_contents
from atomic.journal.folders import PROJECT
from atomic.journal.selectors import SHOWN
from atomic.journal.state import Node, RunState
from atomic.journal.step_data import PromptRecipe
from atomic.journal.store import Store
from atomic.measuring.places import Places
from atomic.measuring.prompts import is_prompt, read_exchanges, stage_of
from atomic.measuring.views import Aspect, ComparedStep, Comparison, Difference, Side
from atomic.values.records import Json
from atomic.values.secrets import hide_keys

StepKey: TypeAlias = tuple[str, str, str, int]

_CONTEXT_LINES = 1


async def compare_runs(host: Host, first: str, second: str) -> Comparison:
    """Return how the two runs that these selectors name differ."""
    runs = []
    for selector in (first, second):
        state = await in_thread(read_state, host.store, await host.resolve(selector))
        history = await history_of(host.store, host.services.processes, state)
        runs.append(await in_thread(_Run, host.store, state, history))
    return await in_thread(_compare, *runs)


class _Run:
    """One of the two runs. It describes itself without its id and its folders' paths, which always differ."""

    def __init__(self, store: Store, state: RunState, history: History) -> None:
        self.state = state
        self._store = store
        self._places = Places(store, state)
        current = [node for node in state.nodes if not node.superseded]
        self.steps = {self._key_of(node): node for node in current if node.start.kind in SHOWN}
        self._prompts: dict[int, list[Node]] = defaultdict(list)
        for node in filter(is_prompt, current):
            self._prompts[stage_of(node)].append(node)
        self._edits = _edits_by_step(state, history)

    def _key_of(self, node: Node) -> StepKey:
        start = node.start
        return self._neutral(start.branch), start.kind, self._neutral(start.name), start.occurrence

    def _neutral(self, text: str) -> str:
        """Return a text with placeholders for the run's folders and its id."""
        return self._places.without_ids(self._places.without_paths(text, _placeholder_for), "<run>")

    def whole(self) -> Side:
        """Return how the run went."""
        state = self.state
        return Side(id=state.run_id, status=state.status, usage=state.usage, elapsed=state.work.read(state.updated_at))

    def side(self, node: Node) -> Side:
        """Return how one step went."""
        state = self.state
        verdicts = [state.verdicts.get(each.index) for each in self._prompts.get(node.index, [node])]
        return Side(
            id=state.node_id(node),
            status=node.status,
            usage=node.usage,
            elapsed=max(0.0, (node.ended_at or state.updated_at) - node.start.at - node.idle),
            reused=all(verdict and verdict.why is None for verdict in verdicts),
        )

    def facts(self) -> dict[Aspect, str]:
        """Return what is compared of the run as a whole, apart from its code."""
        state = self.state
        ending = state.last.error.message if state.last.error else _as_text(plain(state.last.result))
        return {
            "workflow": state.created.name,
            "inputs": self._neutral(_as_text(plain(state.created.inputs))),
            "status": state.status,
            "result": self._neutral(ending),
        }

    def source(self) -> dict[str, str] | None:
        """Return the text of each file of the workflow, the first under no name, or `None` if it is not stored."""
        code = self.state.code.current
        if code is None or not code.stored:
            return None
        contents = read_contents(self._store, {file.content for file in code.files})
        own, *others = code.files
        texts = {"": own.content} | {file.path: file.content for file in others}
        return {path: contents.get(content, b"").decode(errors="replace") for path, content in texts.items()}

    def facts_of(self, node: Node) -> dict[Aspect, str]:
        """Return what is compared of a step, apart from its hashes and its files."""
        facts: dict[Aspect, str] = {}
        if node.start.kind == "stage":
            prompts = self._prompts[node.index]
            exchanges = read_exchanges(self._store, self.state, prompts)
            texts = (exchanges[each.index].prompt.text if each.index in exchanges else "" for each in prompts)
            facts["model"] = node.model or ""
            facts["options"] = self._options_of(node)
            facts["prompt"] = self._neutral("\n\n".join(texts))
            result = "\n\n".join(map(_answer_of, prompts))
        else:
            facts["request"] = self._neutral(node.start.asked)
            result = _as_text(plain(node.outcome.value)) if node.outcome else ""
        facts["status"] = node.status
        facts["result"] = self._neutral(node.error.message if node.error else result)
        return facts

    def _options_of(self, stage: Node) -> str:
        setup = self.state.stage_setups.get(stage.index)
        options = msgspec.to_builtins(setup) if setup else {}
        options.pop("model", None)
        options.pop("cwd", None)
        return self._neutral(_as_text(options)) if options else ""

    def hashes_of(self, node: Node) -> list[str]:
        """Return the hashes of a tool node's code and values, or of the files that a stage was told to read."""
        recipes = (each.start.recipe for each in self._prompts.get(node.index, [node]))
        hashes = (each.reads if isinstance(each, PromptRecipe) else each for each in recipes if not is_of_release(each))
        return [each for each in hashes if each]

    def edits_of(self, node: Node) -> Mapping[str, FileEdit]:
        """Return what a step did to each file that it left changed."""
        return {path: edit for path, edit in self._edits.get(node.index, {}).items() if edit.before != edit.after}


def _placeholder_for(folder: str) -> str:
    return "<project>" if folder in (PROJECT, CHECKOUT) else f"<{folder}>"


def _edits_by_step(state: RunState, history: History) -> dict[int, dict[str, FileEdit]]:
    """Return each step's net edits. Those of a prompt count as its stage's."""
    by_step: dict[int, dict[str, FileEdit]] = defaultdict(dict)
    for event in history.events:
        for step in {stage_of(state.nodes[index]) for index in event.steps}:
            edits = by_step[step]
            for path, edit in event.change.files.items():
                edits[path] = FileEdit(edits.get(path, edit).before, edit.after)
    return by_step


def _answer_of(prompt: Node) -> str:
    if prompt.outcome is None or prompt.outcome.error:
        return prompt.error.message if prompt.error else ""
    answer = prompt.outcome.value
    return _as_text(answer["text"] if answer["value"] is None else answer["value"])


def _as_text(value: Json, indent: str = "") -> str:
    """Return a value with each field, item and line of text on a line of its own, so that a diff of it reads well."""
    if isinstance(value, str):
        return value.replace("\n", f"\n{indent}")
    if not (value and isinstance(value, dict | list | tuple)):
        return json.dumps(value)
    inner = f"{indent}  "
    if isinstance(value, dict):
        lines = [f"{name}: {_nested(item, inner)}" for name, item in sorted(value.items())]
    else:
        lines = [f"* {_nested(item, inner)}" for item in value]
    return f"\n{indent}".join(lines)


def _nested(value: Json, indent: str) -> str:
    if isinstance(value, str) and "\n" not in value:
        return json.dumps(value, ensure_ascii=False)  # The quotes tell the text "1" from the number.
    text = _as_text(value, indent)
    return f"\n{indent}{text}" if "\n" in text else text


def _diff(first: str, second: str) -> str:
    """Return the lines in which two texts differ, with `…` between places that are far apart."""
    old, new = (hide_keys(text).split("\n") if text else [] for text in (first, second))
    lines = list(difflib.unified_diff(old, new, n=_CONTEXT_LINES, lineterm=""))
    return "\n".join("…" if line.startswith("@@") else line for line in lines[3:])


def _differences(first: Mapping[Aspect, str], second: Mapping[Aspect, str]) -> Iterator[Difference]:
    for aspect, text in first.items():
        if text != second[aspect]:
            yield Difference(aspect, _diff(text, second[aspect]))


def _code_differences(first: _Run, second: _Run) -> Iterator[Difference]:
    old, new = first.source(), second.source()
    if old is None or new is None:
        return
    for path in sorted(old.keys() | new.keys()):
        if diff := _diff(old.get(path, ""), new.get(path, "")):
            yield Difference("code", f" {path}\n{diff}" if path else diff)


def _file_differences(first: Mapping[str, FileEdit], second: Mapping[str, FileEdit]) -> Iterator[Difference]:
    lines = []
    for path in sorted(first.keys() | second.keys()):
        old, new = first.get(path), second.get(path)
        if old and new and old.after == new.after:
            continue
        if old:
            lines.append(f"-{path}: {_what_became_of(old.after)}")
        if new:
            lines.append(f"+{path}: {_what_became_of(new.after)}")
    if lines:
        yield Difference("files", "\n".join(lines))


def _what_became_of(version: FileVersion | None) -> str:
    if version is None:
        return "deleted"
    return f"{version.kind} {version.content[:8]}, {version.size:,} bytes"


def _compare_step(first: _Run, second: _Run, key: StepKey) -> ComparedStep:
    old, new = first.steps.get(key), second.steps.get(key)
    differences: list[Difference] = []
    if old and new:
        old_hashes, new_hashes = first.hashes_of(old), second.hashes_of(new)
        if old_hashes and new_hashes and old_hashes != new_hashes:
            if old.start.kind == "stage":
                differences.append(Difference("prompt", " The files in its `reads` differ."))
            else:
                differences.append(Difference("code", " Its code, options or captured values differ."))
        old_facts, new_facts = first.facts_of(old), second.facts_of(new)
        if "request" in old_facts and old.start.asked == new.start.asked and old.start.digest != new.start.digest:
            differences.append(Difference("request", " It differs in a part that is too long or too secret to store."))
        differences += _differences(old_facts, new_facts)
        differences += _file_differences(first.edits_of(old), second.edits_of(new))
    _, kind, name, _ = key
    sides = first.side(old) if old else None, second.side(new) if new else None
    return ComparedStep(name, kind, *sides, tuple(differences))


def _keys_in_order(first: _Run, second: _Run) -> list[StepKey]:
    """Return the first run's steps in their order, each followed by those that only the second took after it."""
    added_after: dict[StepKey | None, list[StepKey]] = defaultdict(list)
    latest = None
    for key in second.steps:
        if key in first.steps:
            latest = key
        else:
            added_after[latest].append(key)
    keys = added_after[None]
    for key in first.steps:
        keys += [key, *added_after.get(key, ())]
    return keys


def _parts_the_runs(step: ComparedStep) -> bool:
    """Return whether a step differs by itself. A nested workflow is listed before the steps that decide its result."""
    if step.kind == "workflow" and step.first and step.second:
        return any(difference.what == "request" for difference in step.differences)
    return step.differs


def _compare(first: _Run, second: _Run) -> Comparison:
    steps = tuple(_compare_step(first, second, key) for key in _keys_in_order(first, second))
    parted = next(filter(_parts_the_runs, steps), None) or next((step for step in steps if step.differs), None)
    return Comparison(
        first=first.whole(),
        second=second.whole(),
        differences=(*_code_differences(first, second), *_differences(first.facts(), second.facts())),
        steps=steps,
        parted_at=parted.name if parted else None,
    )
