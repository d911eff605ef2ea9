"""Makes a plan's file a `Workflow`."""

import contextlib
import functools
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from atomic.agent.services import Services
from atomic.authoring.context import Context
from atomic.authoring.definition import Workflow
from atomic.authoring.plans import prompts
from atomic.authoring.plans.folder import Folder
from atomic.authoring.plans.journal import PlanJournal
from atomic.authoring.plans.reading import Loaded, decoded, load, parse, problem_prefix, read_plan, refuse_problems
from atomic.authoring.plans.running import Execution, PlanResult
from atomic.authoring.plans.tools import pack, unpack
from atomic.journal.events import RunCreated
from atomic.journal.plan_events import PlanBegun, PlanFolderChosen
from atomic.values.errors import Blocked, InvalidInput


def plan_in(path: Path) -> Workflow[Any]:
    """Return the workflow of a plan's file, as that is now. Raises `InvalidDefinition`."""
    path = path.parent.resolve() / path.name
    name = re.sub(r"[^\w.-]+", "-", path.stem).strip(".-") or "plan"
    content = read_plan(path)
    return _workflow(path, name, content, load(path, content), prompts)


def recorded_plan(path: Path, name: str, content: bytes | None = None, wording: ModuleType = prompts) -> Workflow[Any]:
    """Return the workflow of a recorded run's plan. Only a run that has yet to begin, like a fork, reads its handoffs.

    `content` is the plan, which is otherwise read from its file, and `wording` has what its agents are told.
    Raises `InvalidDefinition`.
    """
    return _workflow(path, name, read_plan(path) if content is None else content, None, wording)


def _workflow(path: Path, name: str, content: bytes, loaded: Loaded | None, wording: ModuleType) -> Workflow[Any]:
    text = decoded(content, path)

    async def plan(ctx: Context) -> PlanResult:
        journal = PlanJournal(ctx)
        if journal.state.plan:
            first = _continue_first_revision(ctx, journal, text)
        else:
            first = await _record_first_revision(ctx, journal, loaded or load(path, content))
        folder = Folder(first.cwd, f"{name[:100]}-{ctx.run_id[:8]}")
        if journal.plan.folder is None:
            journal.record(PlanFolderChosen(journal.clock(), str(folder.path)))
        return await Execution(ctx, journal, first, folder, wording).run()

    return Workflow(
        name=name,
        description=parse(text, path).title,
        function=plan,
        module={"__file__": str(path)},
        verify=functools.partial(_verify, path, content, loaded),
        text=content,
    )


def _verify(path: Path, content: bytes, loaded: Loaded | None, services: Services, created: RunCreated) -> None:
    """Refuse a plan that names an unknown agent or model. A missing key only blocks its node, once it is reached."""
    if not loaded and not path.is_relative_to(created.root or created.project):
        raise InvalidInput(f"{path} is outside this project. Name the plan to fork with --workflow.")
    problems = []
    default_agent = created.agent or services.settings.get("defaultAgent", str, None)
    plan = parse((loaded or load(path, content)).text)
    for warning in plan.warnings:
        services.diagnose(str(path), f"{path}: {warning}")
    for number, node in enumerate(plan.nodes, 1):
        agent = node.agent or default_agent
        try:
            if agent not in (None, "atomic"):
                from atomic.agent.external.table import check_agent  # Most plans name no external agent.

                check_agent(services.settings, str(agent))
            elif node.model not in (None, "auto"):
                with contextlib.suppress(Blocked):
                    services.catalog.resolve(node.model)
        except InvalidInput as error:
            field = "agent" if node.agent else "model"
            problems.append(f"{problem_prefix('node', number, node.title)}{field}: {error}")
    refuse_problems(path, problems)


def _continue_first_revision(ctx: Context, journal: PlanJournal, text: str) -> Loaded:
    """Return the plan with which a run that has begun goes on, and record it if `text` is an edit."""
    begun = journal.plan.begun
    if begun.launched_in != str(ctx.cwd):
        raise InvalidInput(f"A plan's agents have full paths, so its run cannot move. Resume in {begun.launched_in}.")
    handoffs = {name: unpack(content) for name, content in begun.handoffs.items()}
    old, new = parse(begun.definition), parse(text)
    if new == old:
        text = begun.definition
    elif journal.plan.patches:
        journal.refuse_edit("a replanner has taken the plan over from its file")
    elif (new.cwd, new.sources) != (old.cwd, old.sources):
        journal.refuse_edit("the plan began with another `cwd` or other handoffs")
    else:
        journal.record(msgspec.structs.replace(begun, at=journal.clock(), definition=text))
    return Loaded(text, Path(begun.cwd), handoffs)


async def _record_first_revision(ctx: Context, journal: PlanJournal, loaded: Loaded) -> Loaded:
    """Put the plan and its handoffs into the journal, so that a resume needs none of their files."""
    if journal.state.files.worktrees:
        raise InvalidInput("A plan works in the folder that its `cwd` names, so fork it without --restore-files.")
    handoffs = {name: pack(content) for name, content in loaded.handoffs.items()}
    await journal.begin(PlanBegun(journal.clock(), loaded.text, str(loaded.cwd), str(ctx.cwd), handoffs))
    return loaded
