"""The steps of a dry run. Each is checked, and then gets a stand-in result instead of doing its work."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Mapping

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
from atomic.agent.external.table import check_agent
from atomic.agent.protocol import AgentOptions
from atomic.agent.schemas import schema_json
from atomic.authoring.dry_run.stand_ins import example, example_of_type, is_happy, result_of
from atomic.authoring.results import ShellResult
from atomic.forge.values import MERGED
from atomic.fork.fingerprints import Fingerprints
from atomic.journal.events import RunChanged
from atomic.journal.replay import Key
from atomic.journal.state import Node
from atomic.journal.step_data import PromptResult
from atomic.values import limits
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.questions import APPROVALS, Question
from atomic.values.records import Json, from_json, to_json
from atomic.values.usage import NO_USAGE

HAPPY_ROUNDS = 3
"""How many rounds of a loop get the happy result, and have their prompts shown."""


@attrs.frozen
class ShownPrompt:
    """A prompt that a real run would send, and the name of its stage."""

    stage: str
    text: str


class Rehearser:
    """The `ResultSource` of a dry run. It collects the prompts, mistakes and warnings for the report."""

    def __init__(self, parts: RunParts) -> None:
        self._lifecycle = parts.lifecycle
        self._services = parts.services
        self._rounds: Counter[tuple[str, str, str]] = Counter()
        self._steps_taken = 0
        self.may_loop = True
        """Whether steps with like names may be rounds of a loop. Those of a plan never are."""
        self.fingerprints: Fingerprints | None = None
        self.prompts: list[ShownPrompt] = []
        self.mistakes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}

    def cut_short(self, reason: str) -> None:
        """End the dry run as skipped."""
        self._lifecycle.stop(
            RunChanged(self._services.clock(), "skipped", reason=f"The rehearsal was cut short: {reason}.")
        )

    def _count_round(self, key: Key) -> int:
        """Count a step, and return how often the body has come to the same place before.

        A loop numbers its names and its groups, so numbers are ignored, except in the keys of a map's items. If a loop
        has gone on too long, this ends the dry run.
        """
        if not self.may_loop:
            return 0
        branch, kind, name, _ = key
        place = re.sub(r"\d+(?![^\[]*\])", "", branch), kind, re.sub(r"\d+", "", name)
        before = self._rounds[place]
        self._rounds[place] += 1
        self._steps_taken += 1
        if before >= limits.DRY_RUN_ROUNDS or self._steps_taken > limits.DRY_RUN_STEPS:
            self.cut_short(f"the loop around {name!r} had not ended after {self._steps_taken - 1:,} steps")
            raise Stopping
        return before

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """Count a recorded time or id as a step, and let it be made as usual."""
        self._count_round(key)
        return make

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        """Return `None`, since a plain dry run has no source run to take steps from."""
        return None

    async def supply(self, step: Step, key: Key, asked: Json, hashed: str) -> Supplied:
        """Return a stand-in result for the step."""
        return Supplied(self._stand_in(step, key))

    def _stand_in(self, step: Step, key: Key) -> KnownResult:
        name = key[2]
        earlier_rounds = self._count_round(key)
        variant = max(0, earlier_rounds + 1 - HAPPY_ROUNDS)
        match step:
            case ToolNode():
                value = result_of(step.function, name, variant)
                if isinstance(value, ShellResult):
                    value = ShellResult(0, "", "")
                return KnownResult(step.branch.frame.codec.encode(value))
            case PromptStep():
                if earlier_rounds < HAPPY_ROUNDS:
                    self.prompts.append(ShownPrompt(name, step.text))
                return KnownResult(self._answer(step, name, variant))
            case Gate():
                return KnownResult(_reply(from_json(step.details["question"], Question), variant), actor="stand-in")
            case Receive():
                return KnownResult(to_json(Message("stand-in", "stand-in", f"<a message for {name}>")))
            case Step(details={"forge": _}):
                return KnownResult(to_json(MERGED))
            case _:
                return KnownResult(None)

    def _answer(self, step: PromptStep, name: str, variant: int) -> PromptResult:
        """Check a prompt's agent, tools and model, and return a stand-in for its answer."""
        options = step.link.options
        checks = [self._check_agent] if options.agent else [self._check_tools, self._check_model]
        for verify in checks:
            try:
                verify(options)
            except InvalidInput as mistake:
                self.mistakes[f"Stage {name!r}: {mistake}"] = None
            except Blocked as block:
                self.warnings[f"A real run would be blocked. {block}"] = None
        if step.schema is None:
            value = None
        elif isinstance(step.schema, Mapping):
            value = example(schema_json(step.schema), name, variant)
        else:
            value = example_of_type(step.schema, name, variant)
        result = PromptResult(text=f"<the answer of {name}>", value=value, model="stand-in", usage=to_json(NO_USAGE))
        if step.output:
            result["output"] = str(step.output_path)
        if step.link.worktree:
            result["worktree"] = str(options.cwd)
            result["diff"] = ""
        return result

    def _check_agent(self, options: AgentOptions) -> None:
        check_agent(self._services.settings, str(options.agent))

    def _check_tools(self, options: AgentOptions) -> None:
        """Check the names of a stage's tools. No MCP server is started, so the names of their tools all pass."""
        added = self._services.resources.extensions.tools.values()
        served = [name for name in (*(options.tools or ()), *options.excluded_tools) if name.startswith("mcp__")]
        known = toolbox.known_names([*toolbox.custom_tools(options), *options.host_tools, *added])
        toolbox.check_names(options, {*known, *served})

    def _check_model(self, options: AgentOptions) -> None:
        catalog = self._services.catalog
        for fallback in options.fallback_models:  # Even where the first model has no key.
            with contextlib.suppress(Blocked):
                catalog.resolve(fallback)
        catalog.resolve(options.model, options.fallback_models)


def _reply(question: Question, variant: int) -> Json:
    if question.kind in APPROVALS:
        return is_happy(variant)
    if question.choices:
        return question.choices[variant % len(question.choices)]
    if question.kind == "editor" and question.initial:
        return question.initial
    return "<the answer>"
