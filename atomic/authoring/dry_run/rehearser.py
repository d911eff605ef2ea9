"""The steps of a dry run. Each is checked, and then gets a stand-in result instead of doing its work."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable

import attrs

from atomic.actors.branch import Branch
from atomic.actors.gate import Gate
from atomic.actors.mailbox import Message, Receive
from atomic.actors.prompt import PromptStep
from atomic.actors.step import Settled, Step, Stopping
from atomic.actors.steps import Steps
from atomic.actors.tool import ToolNode
from atomic.agent import toolbox
from atomic.agent.protocol import AgentOptions
from atomic.agent.schemas import schema_json
from atomic.agent.tools.coding import CODING_TOOL_NAMES
from atomic.authoring.dry_run.stand_ins import example, result_of
from atomic.authoring.results import ShellResult
from atomic.journal.events import RunChanged
from atomic.journal.replay import Key
from atomic.journal.state import Node
from atomic.values import limits
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json, from_json, to_json
from atomic.values.usage import NO_USAGE

SAME_ROUNDS = 3
"""Rounds of a loop that get the happy result, and whose prompts are shown."""


@attrs.frozen
class ShownPrompt:
    stage: str
    text: str


class Rehearser:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._rounds: Counter[tuple[str, str, str]] = Counter()
        self._taken = 0
        self.may_loop = True
        """A plan cannot, however alike its titles are."""
        self.prompts: list[ShownPrompt] = []
        self.mistakes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}

    def cut_short(self, reason: str) -> None:
        self._steps.stop(RunChanged(0, "skipped", reason=f"The rehearsal was cut short: {reason}."))

    def _round(self, key: Key) -> int:
        """How often the body has come here before. A loop numbers its names and its groups, so numbers do not count."""
        if not self.may_loop:
            return 0
        branch, kind, name, _ = key
        place = re.sub(r"\d+(?![^\[]*\])", "", branch), kind, re.sub(r"\d+", "", name)
        before, self._rounds[place] = self._rounds[place], self._rounds[place] + 1
        self._taken += 1
        if before >= limits.DRY_RUN_ROUNDS or self._taken > limits.DRY_RUN_STEPS:
            self.cut_short(f"the loop around {name!r} had not ended after {self._taken - 1:,} steps")
            raise Stopping
        return before

    def noting(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        self._round(key)
        return make

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        return None

    async def cast(self, step: Step, key: Key, hashed: str) -> Step:
        name, before = key[2], self._round(key)
        variant = max(0, before + 1 - SAME_ROUNDS)
        match step:
            case ToolNode():
                value = result_of(step.function, name, variant)
                if isinstance(value, ShellResult):
                    value = ShellResult(0, "", "")
                return Settled(step, step.branch.frame.codec.encode(value))
            case PromptStep():
                self.prompts += [ShownPrompt(name, step.text)] * (before < SAME_ROUNDS)
                return Settled(step, self._answer(step, name, variant))
            case Gate():
                return Settled(step, _reply(from_json(step.details["question"], Question), variant), actor="stand-in")
            case Receive():
                return Settled(step, to_json(Message("stand-in", "stand-in", f"<a message for {name}>")))
            case _:
                return Settled(step, None)

    def _answer(self, step: PromptStep, name: str, variant: int) -> Json:
        options = step.link.options
        for verify in (self._check_agent,) if options.agent else (self._check_tools, self._check_model):
            try:
                verify(options)
            except InvalidInput as mistake:
                self.mistakes[f"Stage {name!r}: {mistake}"] = None
            except Blocked as block:
                self.warnings[f"A real run would be blocked. {block}"] = None
        value = None if step.schema is None else example(schema_json(step.schema), name, variant)
        result = {"text": f"<the answer of {name}>", "value": value, "model": "stand-in", "usage": to_json(NO_USAGE)}
        result |= {"output": str(options.cwd / step.output)} if step.output else {}
        return result | ({"worktree": str(options.cwd), "diff": ""} if step.link.worktree else {})

    def _check_agent(self, options: AgentOptions) -> None:
        from atomic.agent.external.table import check_agent

        check_agent(self._steps.services.settings, str(options.agent))

    def _check_tools(self, options: AgentOptions) -> None:
        """No MCP server is started, so the names of their tools pass."""
        added = self._steps.services.resources.extensions.tools.values()
        served = [name for name in (*(options.tools or ()), *options.excluded_tools) if name.startswith("mcp__")]
        known = toolbox.known_names([*toolbox.custom_tools(options), *options.host_tools, *added])
        toolbox.check_names(options, {*known, *CODING_TOOL_NAMES, *served})

    def _check_model(self, options: AgentOptions) -> None:
        catalog = self._steps.services.catalog
        for fallback in options.fallback_models:  # Even where the first model has no key.
            with contextlib.suppress(Blocked):
                catalog.resolve(fallback)
        catalog.resolve(options.model, options.fallback_models)


def _reply(question: Question, variant: int) -> Json:
    if question.kind == "confirm":
        return not variant & 1
    if question.choices:
        return question.choices[variant % len(question.choices)]
    return question.initial if question.kind == "editor" and question.initial else "<the answer>"
