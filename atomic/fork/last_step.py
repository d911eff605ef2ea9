"""Ends a fork that was started with `--until` or `--only` as soon as that step has ended."""

from typing import NoReturn

from atomic.actors.branch import Branch
from atomic.actors.endings import failed_ending
from atomic.actors.lifecycle import Stopping
from atomic.actors.parts import RunParts
from atomic.fork.lineage import Lineage, key_of
from atomic.journal.cleanup import descendants
from atomic.journal.events import RunChanged
from atomic.journal.replay import Key
from atomic.journal.state import UNFINISHED, Node, RunState
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.values.records import Json


def _steps_after(source: RunState, step: Node | None) -> set[int]:
    """Return the steps of the source that follow this one. Those that follow a stage name its prompts as parents."""
    if step is None:
        return set()
    prompts = {node.index for node in source.nodes if node.start.kind == "prompt" and node.start.within == step.index}
    return {node.index for _, node in descendants(source.nodes, {step.index, *prompts})}


class LastStep:
    """Knows the step after which a fork stops. It goes by the step's key, so it works after the source is deleted."""

    def __init__(self, parts: RunParts, lineage: Lineage, key: Key) -> None:
        self._lifecycle = parts.lifecycle
        self._clock = parts.recorder.clock
        self._state = parts.recorder.state
        self._lineage = lineage
        self._key = key
        self.name = key[2]
        self._block: Node | None = None
        """The fork's own node for the step, if that holds others and has begun."""
        self._searched = 0
        """How many of the fork's steps have been searched for `_block`."""
        self._later = _steps_after(lineage.source, lineage.twin_of(key))
        """The steps that came after it in the source."""

    def has_key(self, key: Key) -> bool:
        """Return whether this is the key that the fork has for the step."""
        return self._key in (key, self._lineage.paths.key_in_source(key))

    def includes(self, branch: Branch, key: Key) -> bool:
        """Return whether a new step is the last step, or is taken inside its block, as a stage's check is."""
        for node in self._state.nodes[self._searched :]:
            if node.start.block and self.has_key(key_of(node)):
                self._block = node
        self._searched = len(self._state.nodes)
        if self._block and self._block.status in UNFINISHED:
            return branch.path.startswith(self._block.start.branch)
        return self.has_key(key)

    def came_before(self, twin: Node) -> bool:
        """Return whether this step of the source followed the last step."""
        return twin.index in self._later

    def give_up(self, why: str) -> NoReturn:
        """End the fork as skipped, because it cannot get to its last step as it was asked to."""
        reason = f"The fork cannot get to {self.name!r}: {why}."
        self._lifecycle.stop(RunChanged(self._clock(), "skipped", "exit", reason=reason))
        raise Stopping

    def step_ended(self, node: Node, error: Exception | None) -> None:
        """Stop the fork if this is its last step, with that step's result or error as the run's own."""
        if not self.has_key(key_of(node)):
            return
        if error:
            ending = failed_ending(self._state, error, (), self._clock())
        else:
            reason = f"It stopped after {self.name!r}, as it was asked to."
            ending = RunChanged(self._clock(), "completed", "exit", result=self._result_of(node), reason=reason)
        self._lifecycle.stop(ending)
        raise Stopping

    def _result_of(self, node: Node) -> Json:
        """Return a step's encoded result. That of a stage is its last answer's value, or else its text."""
        if node.start.kind == "stage" and node.start.block:
            prompts = (each for each in reversed(self._state.nodes) if each.start.within == node.index)
            node = next((each for each in prompts if each.start.kind == "prompt" and each.status == "completed"), node)
        if node.outcome is None:
            return None
        if not isinstance(node.start.recipe, PromptRecipe):
            return node.outcome.value
        answer: PromptResult = node.outcome.value
        return answer.get("built", answer["text"])
