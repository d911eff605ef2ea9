"""Makes a plan's file a `Workflow`."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

from atomic.agent.services import Services
from atomic.authoring.context import Context
from atomic.authoring.definition import Workflow
from atomic.authoring.plans.folder import Folder
from atomic.authoring.plans.journal import PlanJournal
from atomic.authoring.plans.reading import Loaded, load, parse, problem_prefix, refuse_problems
from atomic.authoring.plans.running import Execution, PlanResult
from atomic.authoring.plans.tools import pack, unpack
from atomic.journal.events import RunCreated
from atomic.journal.plan_events import PlanBegun, PlanFolderChosen
from atomic.values.errors import Blocked, InvalidInput


def plan_in(path: Path) -> Workflow[Any]:
    """Return the workflow of a plan's file, as that is now. Raises `InvalidDefinition`."""
    path = path.parent.resolve() / path.name
    name = re.sub(r"[^\w.-]+", "-", path.stem).strip(".-") or "plan"
    return _workflow(path, name, load(path))


def recorded_plan(path: Path, name: str) -> Workflow[Any]:
    """Return the workflow of a recorded run's plan. Only a run that has yet to begin, like a fork, reads the file."""
    return _workflow(path, name, None)


def _workflow(path: Path, name: str, loaded: Loaded | None) -> Workflow[Any]:
    async def plan(ctx: Context) -> PlanResult:
        journal = PlanJournal(ctx)
        first = _read_first_revision(ctx, journal) or await _record_first_revision(ctx, journal, path, loaded)
        folder = Folder(first.cwd, f"{name[:100]}-{ctx.run_id[:8]}")
        if journal.plan.folder is None:
            journal.record(PlanFolderChosen(journal.clock(), str(folder.path)))
        return await Execution(ctx, journal, first, folder).run()

    description = parse(loaded.text).title if loaded else ""
    verify = functools.partial(_verify, path, loaded)
    return Workflow(name=name, description=description, function=plan, module={"__file__": str(path)}, verify=verify)


def _verify(path: Path, loaded: Loaded | None, services: Services, created: RunCreated) -> None:
    """Refuse a plan that names an unknown agent or model. A missing key only blocks its node, once it is reached."""
    if not loaded and not path.is_relative_to(created.root or created.project):
        raise InvalidInput(f"{path} is outside this project. Name the plan to fork with --workflow.")
    problems = []
    default_agent = created.agent or services.settings.get("defaultAgent", str, None)
    plan = parse((loaded or load(path)).text)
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


def _read_first_revision(ctx: Context, journal: PlanJournal) -> Loaded | None:
    """Return the plan as the run began it, or `None` if it has not begun."""
    if not journal.state.plan:
        return None
    begun = journal.plan.begun
    if begun.launched_in != str(ctx.cwd):
        raise InvalidInput(f"A plan's agents have full paths, so its run cannot move. Resume in {begun.launched_in}.")
    handoffs = {name: unpack(content) for name, content in begun.handoffs.items()}
    return Loaded(begun.definition, Path(begun.cwd), handoffs)


async def _record_first_revision(ctx: Context, journal: PlanJournal, path: Path, loaded: Loaded | None) -> Loaded:
    """Put the plan and its handoffs into the journal, so that a resume needs none of their files."""
    if journal.state.files.worktrees:
        raise InvalidInput("A plan works in the folder that its `cwd` names, so fork it without --restore-files.")
    loaded = loaded or load(path)
    handoffs = {name: pack(content) for name, content in loaded.handoffs.items()}
    await journal.begin(PlanBegun(journal.clock(), loaded.text, str(loaded.cwd), str(ctx.cwd), handoffs))
    return loaded
