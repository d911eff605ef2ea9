"""What a program can ask only of a runtime in its own process.

None of these is in the table of operations, so no model and no client of a websocket can call them.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atomic.actors.journal_writer import in_thread
from atomic.authoring.definition import Workflow
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.updates import Update, listening

if TYPE_CHECKING:
    from atomic.control.commits import Change
    from atomic.control.worker import Worker


def find_workflow(host: Host, caller: Caller, workflow: str, agent: str | None = None) -> Workflow[Any]:
    """Return the workflow that a name, `file.py`, `file.py:name` or `plan.toml` stands for.

    `agent` is the external agent of a plan's nodes that name none. Raises `WorkflowNotFound` if there is no workflow.
    """
    return host.registry().find(workflow, host.cwd, agent)


def package_folders(host: Host, caller: Caller) -> Sequence[Path]:
    """Return the folders of the packages that are in use."""
    return host.services.packages()


def key_providers(host: Host, caller: Caller) -> list[str]:
    """Return the names of the providers for which `atomic login` can keep a key."""
    from atomic.models.keys import variable

    providers = host.services.catalog.providers()
    return [name for name, each in providers.items() if not each.from_project and variable(each.api_key)]


def skills(host: Host, caller: Caller) -> dict[str, str]:
    """Return each skill's command, such as `skill:review`, with its description."""
    commands = host.services.resources.commands
    return {name: description for name, description in commands.items() if name.startswith("skill:")}


def expand_skill(host: Host, caller: Caller, text: str) -> str:
    """Return the prompt that `/skill:name …` or `/template …` stands for. Any other text is returned as it is."""
    return host.services.resources.expand(text)


def hosted_runs(host: Host, caller: Caller) -> list[str]:
    """Return the whole ids of the runs that this runtime has."""
    return list(host.runs.value)


def diagnose(host: Host, caller: Caller, source: str, message: str) -> None:
    """Report a problem that stops nothing to the runtime's `on_diagnostic`."""
    host.services.diagnose(source, message)


@contextlib.contextmanager
def on_commits(host: Host, caller: Caller, listener: "Callable[[list[Change]], None]") -> Iterator[None]:
    """Call `listener` while the block lasts, whenever this runtime commits a run's events or lets a run go.

    It hears what `lifecycle(here=True, details=True)` gives, but at less cost, and before any wait for the run ends.
    It holds up every run, so it must be quick. What it raises becomes a diagnostic.
    """
    from atomic.control.commits import changes_in

    def hear(update: Update) -> None:
        listener(changes_in(update, host.services.clock))

    with listening(host, hear):
        yield


def working(
    host: Host, caller: Caller, concurrency: int | None = None
) -> "contextlib.AbstractAsyncContextManager[Worker]":
    """Make this runtime a worker for its project while an `async with` block lasts.

    After the block it takes no more runs, and those that it has go on. `concurrency` is how many may be at work at
    once, and its default is the setting `worker.concurrency`.
    """
    from atomic.control import worker

    return worker.working(host, concurrency)


async def has_worker(host: Host, caller: Caller) -> bool:
    """Return whether any process is a worker for this project."""
    return await in_thread(host.store.has_worker, host.project)
