"""Carries out a plan: its nodes, and between revisions its replanner."""

import functools
import itertools
from pathlib import Path
from types import ModuleType
from typing import Unpack

import attrs

from atomic.actors.branch import Tail
from atomic.authoring.context import Context
from atomic.authoring.options import StageOptions
from atomic.authoring.plans.folder import Folder
from atomic.authoring.plans.journal import PlanJournal
from atomic.authoring.plans.reading import Loaded, PlanNode, parse
from atomic.authoring.plans.tools import NodeTools, ReplannerTools, unpack
from atomic.journal.plan_events import HandIn, OutputSubmitted, PatchDecided, PatchOpened, PatchRequest, PlanStageBegun
from atomic.values.errors import StepFailed


@attrs.frozen
class PlanResult:
    """The result of a plan's run: its title, its last revision, and where its outputs are."""

    title: str
    revision: int
    handoffs: dict[str, Path]
    """The file of each node's output."""

    def __str__(self) -> str:
        return "\n".join([f"{self.title}, revision {self.revision}", *map(str, self.handoffs.values())])


class Execution:
    """The body of a plan's run. Like any workflow's it starts again on resume, and replay rebuilds its state."""

    def __init__(self, ctx: Context, journal: PlanJournal, loaded: Loaded, folder: Folder, prompts: ModuleType) -> None:
        self._ctx = ctx
        self._journal = journal
        self._folder = folder
        self._prompts = prompts
        """The module `prompts`, as it is now or as the run has stored it."""
        self._definition = loaded.text
        self._plan = parse(loaded.text)
        self._revision = 1
        self._handoffs = dict(loaded.handoffs)
        """By name, the content of each initial handoff and of each output that has been submitted."""
        self._tails: dict[str, Tail] = {}
        """By output, the last step of the node that submitted it."""
        self._stage_names: set[str] = set()
        self._started: set[str] = set()
        """The outputs of the nodes that are not to be started again in this revision."""
        self._requests: list[PatchRequest] = []
        self._decisions: dict[str, str] = {}
        """By output, what the replanner answered to that node's request."""

    async def run(self) -> PlanResult:
        """Run the nodes, and a replanner whenever one asks for a patch, until every output has been submitted."""
        while True:
            await self._advance()
            if not self._requests:
                break
            await self._replan()
        outputs = {node.output: self._folder.handoff(node.output) for node in self._plan.nodes}
        self._write_handoffs(*outputs)
        return PlanResult(self._plan.title, self._revision, outputs)

    def _take_ready(self) -> list[PlanNode]:
        """Return the nodes that can start now, and mark them as started."""
        if self._requests:
            return []  # The nodes that are at work finish, and the replanner comes next.
        ready = [
            node
            for node in self._plan.nodes
            if node.output not in self._started and all(name in self._handoffs for name in node.inputs)
        ]
        if not self._plan.parallel:
            ready = ready[:1]
        self._started.update(node.output for node in ready)
        return ready

    async def _advance(self, node: PlanNode | None = None) -> None:
        """Run a node, if one is given, and then every node that becomes ready.

        The branch that gives a node its last input starts it, so replay needs only the order of the results.
        """
        while True:
            if node:
                await self._run_node(node)
            ready = self._take_ready()
            if len(ready) != 1:
                break
            node = ready[0]
        if ready:
            await self._ctx.map(self._advance, ready, len(ready), key=lambda each: each.output)

    def _write_handoffs(self, *names: str) -> None:
        """Write the files of these handoffs, which are only copies of what the journal holds."""
        if self._journal.writes_files:
            self._folder.write(self._folder.path / ".gitignore", b"*\n")
            for name in names:
                self._folder.write(self._folder.handoff(name), self._handoffs[name])

    def _begin_stage(self, title: str, phase: str | None, output: str | None, *files: Path) -> str:
        """Return a name that no other stage has. If the stage is new, record it and archive any old `files`."""
        name = title
        number = 1
        while name in self._stage_names:
            number += 1
            name = f"{title} ({number})"
        self._stage_names.add(name)
        if name not in self._journal.plan.stages:
            self._journal.record(PlanStageBegun(self._journal.clock(), name, phase, output, self._revision))
            if self._journal.writes_files:
                for file in files:
                    self._folder.archive(file)
        return name

    async def _run_node(self, node: PlanNode) -> None:
        """Run a node's stage, and keep the output or the request for a patch that it hands in."""
        folder = self._folder
        journal = self._journal
        output = folder.handoff(node.output)
        problem = folder.patch_file(f"{node.output}.problem.md")
        name = self._begin_stage(node.title, node.phase, node.output, output, problem)
        tools = NodeTools(journal, folder, name, output=output, problem=problem, patches=self._revision - 1)
        prompt = self._prompts.NODE.format(
            plan=self._plan.title, title=node.title, instructions=node.instructions, output=output, problem=problem
        )
        if decision := self._decisions.get(node.output):
            prompt += self._prompts.AGAIN.format(decision=decision)
        self._write_handoffs(*node.inputs)
        if self._plan.parallel:
            journal.come_after(self._tails[name] for name in node.inputs if name in self._tails)
        reads = [folder.handoff(name) for name in node.inputs]
        outcome = await self._converse(tools, prompt, output, reads=reads, model=node.model, agent=node.agent)
        if "problem" in outcome:
            self._requests.append({"node": tools.stage, "output": node.output, "problem": outcome["problem"]})
            return
        self._handoffs[node.output] = unpack(outcome["content"])
        self._tails[node.output] = journal.tail()
        if node.output not in journal.plan.submitted:
            journal.record(OutputSubmitted(self._journal.clock(), node.output, tools.stage))
        self._write_handoffs(node.output)

    async def _replan(self) -> None:
        """Run a replanner on the open requests. Take up its revision, or end the run if it blocks the plan."""
        folder = self._folder
        journal = self._journal
        number = self._revision
        candidate = folder.patch_file(f"{number}-candidate.toml")
        decision = folder.patch_file(f"{number}-decision.md")
        name = self._begin_stage(f"Replan {number}", "Replanning", None, candidate, decision)
        if number not in journal.plan.patches:
            journal.record(PatchOpened(self._journal.clock(), number, self._requests, name))
        self._write_handoffs(*self._handoffs)
        if journal.writes_files and folder.read(candidate) is None:
            folder.write(candidate, self._definition.encode())
        finished = [node.title for node in self._plan.nodes if node.output in self._handoffs]
        prompt = self._prompts.REPLANNER.format(
            plan=self._plan.title,
            requests="\n\n".join(self._prompts.REQUEST.format(**request) for request in self._requests),
            handoffs=folder.handoff(""),
            finished=", ".join(finished) or "there are none yet",
            candidate=candidate,
            decision=decision,
        )
        tools = ReplannerTools(
            journal, folder, name, candidate, decision, plan=self._plan, finished=frozenset(self._handoffs)
        )
        outcome = await self._converse(tools, prompt, decision)
        if number not in journal.plan.decisions:
            journal.record(PatchDecided(self._journal.clock(), number, outcome["decision"], outcome.get("definition")))
        if "definition" not in outcome:
            self._ctx.exit("blocked", reason=f"The replanner blocked the plan: {outcome['decision']}")
        self._definition = outcome["definition"]
        self._plan = parse(self._definition)
        self._revision = number + 1
        self._decisions |= {request["output"]: outcome["decision"] for request in self._requests}
        self._requests = []
        self._started = set(self._handoffs)

    async def _converse(
        self, offered: NodeTools | ReplannerTools, prompt: str, result: Path, **options: Unpack[StageOptions]
    ) -> HandIn:
        """Prompt an agent until it hands something in, and return that. After a turn without, a person is asked."""
        ctx = self._ctx
        name = offered.stage
        options |= {"cwd": self._folder.cwd, "custom_tools": offered.functions}
        options["commands"] = offered.commands | {tool.__name__: tool for tool in offered.functions}
        turns = itertools.count(1)
        async with ctx.stage(name, **options) as stage:
            while True:
                offered.turn = turn = next(turns)
                handed_in = functools.partial(self._journal.plan.handed_in.get, (name, turn))
                try:
                    await stage.prompt(prompt)
                except StepFailed:
                    if self._journal.writes_files and not handed_in():
                        self._prepare_retry(name, result)
                    raise
                finally:
                    offered.turn = None
                if self._journal.rehearsing:
                    return {"content": ""}
                outcome: HandIn | None = await self._journal.replayable(name, handed_in)
                if outcome:
                    return outcome
                reply = await ctx.ui.input(
                    self._prompts.IDLE.format(name=name, ending=offered.ending), name=f"help {name}"
                )
                prompt = self._prompts.NUDGE.format(reply=reply, ending=offered.ending)

    def _prepare_retry(self, stage: str, result: Path) -> None:
        """Archive a failed attempt's half-written result, and leave word of that for when the stage resumes."""
        moved = self._folder.archive(result)
        archived = f"What you had written was moved to {moved}. " if moved else ""
        self._journal.tell(stage, self._prompts.RETRY.format(archived=archived, file=result))
