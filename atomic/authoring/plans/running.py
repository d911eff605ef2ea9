"""Carries out a plan: its nodes, and between revisions its replanner."""

import functools
import itertools
from pathlib import Path
from typing import Unpack

import attrs

from atomic.actors.branch import Tail
from atomic.authoring.context import Context
from atomic.authoring.options import StageOptions
from atomic.authoring.plans import prompts
from atomic.authoring.plans.folder import Folder
from atomic.authoring.plans.ledger import Ledger
from atomic.authoring.plans.reading import Loaded, Node, parse
from atomic.authoring.plans.tools import NodeTools, ReplannerTools, unpack
from atomic.journal.plan_events import HandIn, OutputSubmitted, PatchDecided, PatchOpened, PatchRequest, PlanStageBegun
from atomic.values.errors import StepFailed


@attrs.frozen
class PlanResult:
    title: str
    revision: int
    handoffs: dict[str, Path]
    """The file of each node's output."""

    def __str__(self) -> str:
        return "\n".join([f"{self.title}, revision {self.revision}", *map(str, self.handoffs.values())])


class Execution:
    def __init__(self, ctx: Context, ledger: Ledger, loaded: Loaded, folder: Folder) -> None:
        self._ctx, self._ledger, self._folder = ctx, ledger, folder
        self._definition, self._plan, self._revision = loaded.text, parse(loaded.text), 1
        self._handoffs = dict(loaded.handoffs)
        self._tails: dict[str, Tail] = {}
        self._names: set[str] = set()
        self._started: set[str] = set()
        self._requests: list[PatchRequest] = []
        self._decisions: dict[str, str] = {}
        """By output, what the replanner answered to that node's request."""

    async def run(self) -> PlanResult:
        while True:
            await self._advance()
            if not self._requests:
                break
            await self._replan()
        outputs = {node.output: self._folder.handoff(node.output) for node in self._plan.nodes}
        self._lay_out(*outputs)
        return PlanResult(self._plan.title, self._revision, outputs)

    def _take_ready(self) -> list[Node]:
        """None once a patch is requested: those at work finish, and the replanner comes next."""
        waiting = (n for n in self._plan.nodes if n.output not in self._started and not self._requests)
        ready = (node for node in waiting if all(name in self._handoffs for name in node.inputs))
        taken = list(itertools.islice(ready, None if self._plan.parallel else 1))
        self._started.update(node.output for node in taken)
        return taken

    async def _advance(self, node: Node | None = None) -> None:
        """The branch that gives a node its last input starts it, so replay needs only the order of results."""
        while True:
            if node:
                await self._work(node)
            if len(ready := self._take_ready()) != 1:
                break
            node = ready[0]
        if ready:
            await self._ctx.map(self._advance, ready, len(ready), key=lambda each: each.output)

    def _lay_out(self, *names: str) -> None:
        """The journal has the handoffs. Their files are copies."""
        if not self._ledger.rehearsing:
            self._folder.write(self._folder.path / ".gitignore", b"*\n")
            for name in names:
                self._folder.write(self._folder.handoff(name), self._handoffs[name])

    def _begin(self, title: str, phase: str | None, output: str | None, *files: Path) -> str:
        """A name that no other stage has. A stage that is new finds none of its files from an earlier attempt."""
        names = (f"{title} ({number})" if number > 1 else title for number in itertools.count(1))
        self._names.add(name := next(name for name in names if name not in self._names))
        if name not in self._ledger.plan.stages:
            self._ledger.record(PlanStageBegun(self._ledger.clock(), name, phase, output, self._revision))
            if not self._ledger.rehearsing:
                for file in files:
                    self._folder.archive(file)
        return name

    async def _work(self, node: Node) -> None:
        folder, ledger = self._folder, self._ledger
        output, problem = folder.handoff(node.output), folder.patch_file(f"{node.output}.problem.md")
        name = self._begin(node.title, node.phase, node.output, output, problem)
        tools = NodeTools(ledger, folder, name, output, problem, self._revision - 1)
        prompt = prompts.NODE.format(
            plan=self._plan.title, title=node.title, instructions=node.instructions, output=output, problem=problem
        )
        if decision := self._decisions.get(node.output):
            prompt += prompts.AGAIN.format(decision=decision)
        self._lay_out(*node.inputs)
        if self._plan.parallel:
            ledger.come_after(self._tails[name] for name in node.inputs if name in self._tails)
        reads = [folder.handoff(name) for name in node.inputs]
        outcome = await self._converse(tools, prompt, output, reads=reads, model=node.model, agent=node.agent)
        if "problem" in outcome:
            self._requests.append({"node": tools.stage, "output": node.output, "problem": outcome["problem"]})
            return
        self._handoffs[node.output], self._tails[node.output] = unpack(outcome["content"]), ledger.tail()
        if node.output not in ledger.plan.submitted:
            ledger.record(OutputSubmitted(self._ledger.clock(), node.output, tools.stage))
        self._lay_out(node.output)

    async def _replan(self) -> None:
        folder, ledger, number = self._folder, self._ledger, self._revision
        candidate, decision = folder.patch_file(f"{number}-candidate.toml"), folder.patch_file(f"{number}-decision.md")
        name = self._begin(f"Replan {number}", "Replanning", None, candidate, decision)
        if number not in ledger.plan.patches:
            ledger.record(PatchOpened(self._ledger.clock(), number, self._requests, name))
        self._lay_out(*self._handoffs)
        if folder.read(candidate) is None:
            folder.write(candidate, self._definition.encode())
        finished = [node.title for node in self._plan.nodes if node.output in self._handoffs]
        prompt = prompts.REPLANNER.format(
            plan=self._plan.title,
            requests="\n\n".join(prompts.REQUEST.format(**request) for request in self._requests),
            handoffs=folder.handoff(""),
            finished=", ".join(finished) or "there are none yet",
            candidate=candidate,
            decision=decision,
        )
        tools = ReplannerTools(ledger, folder, name, candidate, decision, self._plan, frozenset(self._handoffs))
        outcome = await self._converse(tools, prompt, decision)
        if number not in ledger.plan.decisions:
            ledger.record(PatchDecided(self._ledger.clock(), number, outcome["decision"], outcome.get("definition")))
        if "definition" not in outcome:
            self._ctx.exit("blocked", reason=f"The replanner blocked the plan: {outcome['decision']}")
        self._definition, self._plan, self._revision = outcome["definition"], parse(outcome["definition"]), number + 1
        self._decisions |= {request["output"]: outcome["decision"] for request in self._requests}
        self._requests, self._started = [], set(self._handoffs)

    async def _converse(
        self, offered: NodeTools | ReplannerTools, prompt: str, result: Path, **options: Unpack[StageOptions]
    ) -> HandIn:
        """What the agent hands in. After each turn that ends without, a person is asked."""
        ctx, name = self._ctx, offered.stage
        options |= {"cwd": self._folder.cwd, "custom_tools": offered.functions}
        options["commands"] = offered.commands | {tool.__name__: tool for tool in offered.functions}
        turns = itertools.count(1)
        async with ctx.stage(name, **options) as stage:
            while True:
                offered.turn = turn = next(turns)
                handed_in = functools.partial(self._ledger.plan.handed_in.get, (name, turn))
                try:
                    await stage.prompt(prompt)
                except StepFailed:
                    if not handed_in():
                        self._prepare_retry(name, result)
                    raise
                finally:
                    offered.turn = None
                if self._ledger.rehearsing:
                    return {"content": ""}
                outcome: HandIn | None = await self._ledger.replayable(name, handed_in)
                if outcome:
                    return outcome
                reply = await ctx.ui.input(prompts.IDLE.format(name=name, ending=offered.ending), name=f"help {name}")
                prompt = prompts.NUDGE.format(reply=reply, ending=offered.ending)

    def _prepare_retry(self, stage: str, result: Path) -> None:
        """A resume continues the conversation, and must not hand in what the failed attempt left half done."""
        moved = self._folder.archive(result)
        archived = f"What you had written was moved to {moved}. " if moved else ""
        self._ledger.tell(stage, prompts.RETRY.format(archived=archived, file=result))
