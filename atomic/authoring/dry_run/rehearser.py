"""The steps of a dry run. Each is checked, and then gets a stand-in result instead of doing its work."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable

import attrs

from atomic.actors.branch import Branch
from atomic.actors.gate import Gate
from atomic.actors.lifecycle import Stopping
from atomic.actors.mailbox import Message, Receive
from atomic.actors.parts import RunParts
from atomic.actors.prompt import PromptStep
from atomic.actors.step import KnownResult, Step, Supplied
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
from atomic.journal.step_data import PromptResult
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
    """The `ResultSource` of a dry run."""

    def __init__(self, parts: RunParts) -> None:
        self._lifecycle = parts.lifecycle
        self._services = parts.services
        self._rounds: Counter[tuple[str, str, str]] = Counter()
        self._taken = 0
        self.may_loop = True
        """A plan cannot, however alike its titles are."""
        self.prompts: list[ShownPrompt] = []
        self.mistakes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}

    def cut_short(self, reason: str) -> None:
        """End the dry run as skipped."""
        self._lifecycle.stop(
            RunChanged(self._services.clock(), "skipped", reason=f"The rehearsal was cut short: {reason}.")
        )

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

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        self._round(key)
        return make

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        return None

    async def supply(self, step: Step, key: Key, hashed: str) -> Supplied:
        return Supplied(self._stand_in(step, key))

    def _stand_in(self, step: Step, key: Key) -> KnownResult:
        name = key[2]
        earlier_rounds = self._round(key)
        variant = max(0, earlier_rounds + 1 - SAME_ROUNDS)
        match step:
            case ToolNode():
                value = result_of(step.function, name, variant)
                if isinstance(value, ShellResult):
                    value = ShellResult(0, "", "")
                return KnownResult(step.branch.frame.codec.encode(value))
            case PromptStep():
                if earlier_rounds < SAME_ROUNDS:
                    self.prompts.append(ShownPrompt(name, step.text))
                return KnownResult(self._answer(step, name, variant))
            case Gate():
                return KnownResult(_reply(from_json(step.details["question"], Question), variant), actor="stand-in")
            case Receive():
                return KnownResult(to_json(Message("stand-in", "stand-in", f"<a message for {name}>")))
            case _:
                return KnownResult(None)

    def _answer(self, step: PromptStep, name: str, variant: int) -> PromptResult:
        options = step.link.options
        for verify in (self._check_agent,) if options.agent else (self._check_tools, self._check_model):
            try:
                verify(options)
            except InvalidInput as mistake:
                self.mistakes[f"Stage {name!r}: {mistake}"] = None
            except Blocked as block:
                self.warnings[f"A real run would be blocked. {block}"] = None
        value = None if step.schema is None else example(schema_json(step.schema), name, variant)
        result = PromptResult(text=f"<the answer of {name}>", value=value, model="stand-in", usage=to_json(NO_USAGE))
        if step.output:
            result["output"] = str(step.output_path)
        if step.link.worktree:
            result["worktree"] = str(options.cwd)
            result["diff"] = ""
        return result

    def _check_agent(self, options: AgentOptions) -> None:
        from atomic.agent.external.table import check_agent

        check_agent(self._services.settings, str(options.agent))

    def _check_tools(self, options: AgentOptions) -> None:
        """No MCP server is started, so the names of their tools pass."""
        added = self._services.resources.extensions.tools.values()
        served = [name for name in (*(options.tools or ()), *options.excluded_tools) if name.startswith("mcp__")]
        known = toolbox.known_names([*toolbox.custom_tools(options), *options.host_tools, *added])
        toolbox.check_names(options, {*known, *CODING_TOOL_NAMES, *served})

    def _check_model(self, options: AgentOptions) -> None:
        catalog = self._services.catalog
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
