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
from atomic.authoring.plans.ledger import Ledger
from atomic.authoring.plans.reading import Loaded, load, parse, place_of, refuse
from atomic.authoring.plans.running import Execution, PlanResult
from atomic.authoring.plans.tools import pack, unpack
from atomic.journal.events import RunCreated
from atomic.journal.plan_events import PlanBegun, PlanFolderChosen
from atomic.values.errors import Blocked, InvalidInput


def plan_in(path: Path) -> Workflow[Any]:
    """As the file is now. Raises `InvalidDefinition`."""
    loaded = load(path := path.parent.resolve() / path.name)
    return _workflow(path, re.sub(r"[^\w.-]+", "-", path.stem).strip(".-") or "plan", loaded)


def recorded_plan(path: Path, name: str) -> Workflow[Any]:
    """That of a run in the journal. Only one that has yet to begin, such as a fork, reads the file."""
    return _workflow(path, name, None)


def _workflow(path: Path, name: str, loaded: Loaded | None) -> Workflow[Any]:
    async def plan(ctx: Context) -> PlanResult:
        ledger = Ledger(ctx)
        first = _recorded(ctx, ledger) or await _record(ctx, ledger, path, loaded)
        folder = Folder(first.cwd, f"{name[:100]}-{ctx.run_id[:8]}")
        if ledger.plan.folder is None:
            ledger.record(PlanFolderChosen(ledger.clock(), str(folder.path)))
        return await Execution(ctx, ledger, first, folder).run()

    description = parse(loaded.text).title if loaded else ""
    verify = functools.partial(_verify, path, loaded)
    return Workflow(name=name, description=description, function=plan, module={"__file__": str(path)}, verify=verify)


def _verify(path: Path, loaded: Loaded | None, services: Services, created: RunCreated) -> None:
    """Refuses an unknown agent or model. A missing key blocks the node, when it is reached."""
    if not loaded and not path.is_relative_to(created.project):
        raise InvalidInput(f"{path} is outside this project. Name the plan to fork with --workflow.")
    problems, usual = [], created.agent or services.settings.get("defaultAgent", str, None)
    for number, node in enumerate(parse((loaded or load(path)).text).nodes, 1):
        try:
            if (agent := node.agent or usual) not in (None, "atomic"):
                from atomic.agent.external.table import check_agent

                check_agent(services.settings, str(agent))
            elif node.model not in (None, "auto"):
                with contextlib.suppress(Blocked):
                    services.catalog.resolve(node.model)
        except InvalidInput as error:
            problems.append(f"{place_of('node', number, node.title)}{'agent' if node.agent else 'model'}: {error}")
    refuse(path, problems)


def _recorded(ctx: Context, ledger: Ledger) -> Loaded | None:
    if not ledger.state.plan:
        return None
    begun = ledger.plan.begun
    if begun.launched_in != str(ctx.cwd):
        raise InvalidInput(f"A plan's agents have full paths, so its run cannot move. Resume in {begun.launched_in}.")
    handoffs = {name: unpack(content) for name, content in begun.handoffs.items()}
    return Loaded(begun.definition, Path(begun.cwd), handoffs)


async def _record(ctx: Context, ledger: Ledger, path: Path, loaded: Loaded | None) -> Loaded:
    if ledger.state.files.worktrees:
        raise InvalidInput("A plan works in the folder that its `cwd` names, so fork it without --restore-files.")
    loaded = loaded or load(path)
    handoffs = {name: pack(content) for name, content in loaded.handoffs.items()}
    await ledger.begin(PlanBegun(ledger.clock(), loaded.text, str(loaded.cwd), str(ctx.cwd), handoffs))
    return loaded
