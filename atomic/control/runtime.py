"""The runtime: every operation as a method, on one journal, for one project."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations import (
    checking,
    definitions,
    files,
    forking,
    in_process,
    inspection,
    launching,
    measuring,
    messaging,
    observation,
    plans,
    post_mortem,
    reports,
    reviews,
    scheduling,
    steering,
    upkeep,
)
from atomic.control.operations import lifecycle as reporting
from atomic.control.operations import logs as step_logs
from atomic.control.operations.declaring import as_method
from atomic.control.presenter import HumanInput, Presenter
from atomic.values.settings import Settings
from atomic.values.tool_limits import ToolLimit

if TYPE_CHECKING:
    from atomic.sessions.library import Library
    from atomic.sessions.session import Session


class Runtime:
    """Starts, watches and controls the runs of one project, in one journal. `open_runtime` makes it.

    A method that names a run takes its id, the first 8 characters of that, or its launch key, and raises
    `WorkflowRunNotFoundError` if there is no such run. It works wherever the run is: in this process, in another, or
    in none. Cancelling a call stops the wait for its reply, and does not take back a request that was already sent.

    The runtime itself holds only the host and the caller. Each method is the function of the same name in
    `atomic.control.operations`.
    """

    def __init__(self, host: Host, caller: Caller) -> None:
        self.host = host
        self.caller = caller

    @property
    def project(self) -> str:
        """The project whose runs these are: its path, or the name that its `project` setting gives it."""
        return self.host.project

    @property
    def settings(self) -> Settings:
        """The settings, as they were when the runtime opened."""
        return self.host.settings

    @property
    def cwd(self) -> Path:
        """The folder in which new runs start, and from which relative paths are read."""
        return self.host.cwd

    @property
    def journal_location(self) -> str:
        """Where the journal is, in a form that is safe to show. It is `:memory:` for a journal in memory."""
        return self.host.store.location

    @property
    def journal_address(self) -> str:
        """What another process needs to open the same journal. It may hold a password."""
        return self.host.store.address

    # What can be run.
    find_workflow = as_method(in_process.find_workflow)
    list_workflows = as_method(definitions.list_workflows)
    get_workflow = as_method(definitions.get_workflow)
    get_inputs = as_method(definitions.get_inputs)
    list_models = as_method(definitions.list_models)
    reload = as_method(definitions.reload)

    # Starting and continuing.
    start = as_method(launching.start)
    run = as_method(launching.run)
    rehearse = as_method(launching.rehearse)
    resume = as_method(launching.resume)
    interrupted = as_method(launching.interrupted)
    recover = as_method(launching.recover)

    # Edits.
    check = as_method(checking.check)
    preview_resume = as_method(checking.preview_resume)

    # Forks.
    fork = as_method(forking.fork)
    start_fork = as_method(forking.start_fork)
    definition_for_fork = as_method(forking.definition_for_fork)
    fork_report = as_method(forking.fork_report)

    # Looking.
    status = as_method(inspection.status)
    get_run = as_method(inspection.get_run)
    list_runs = as_method(inspection.list_runs)
    get_standing = as_method(inspection.get_standing)
    get_excerpt = as_method(inspection.get_excerpt)
    get_questions = as_method(inspection.get_questions)
    find_question = as_method(inspection.find_question)
    get_stages = as_method(inspection.get_stages)
    get_stage = as_method(inspection.get_stage)
    transcript = as_method(inspection.transcript)
    logs = as_method(step_logs.logs)
    graph = as_method(inspection.graph)
    report = as_method(reports.report)
    wait = as_method(inspection.wait)
    show_plan = as_method(plans.show_plan)
    revisions = as_method(plans.revisions)

    # Files.
    diff = as_method(files.diff)
    review = as_method(reviews.review)
    undo = as_method(files.undo)
    apply = as_method(files.apply)

    # Measuring.
    usage = as_method(measuring.usage)
    compare = as_method(measuring.compare)
    record = as_method(measuring.record)

    # Subscriptions.
    observe = as_method(observation.observe)
    stream = as_method(observation.stream)
    output = as_method(step_logs.output)
    lifecycle = as_method(reporting.lifecycle)
    notices = as_method(reporting.notices)

    # Acting on a run.
    answer = as_method(steering.answer)
    steer = as_method(steering.steer)
    withdraw = as_method(steering.withdraw)
    switch = as_method(steering.switch)
    tasks = as_method(steering.tasks)
    task = as_method(steering.task)
    pause = as_method(steering.pause)
    quit = as_method(steering.quit)
    cancel = as_method(steering.cancel)
    unload = as_method(steering.unload)
    delete = as_method(steering.delete)

    # Messages.
    send = as_method(messaging.send)
    ask = as_method(in_process.ask)
    relay = as_method(messaging.relay)
    chat = as_method(post_mortem.chat)

    # Schedules.
    schedule = as_method(scheduling.schedule)
    schedules = as_method(scheduling.schedules)
    unschedule = as_method(scheduling.unschedule)

    # This process.
    on_commits = as_method(in_process.on_commits)
    hosted_runs = as_method(in_process.hosted_runs)
    package_folders = as_method(in_process.package_folders)
    key_providers = as_method(in_process.key_providers)
    skills = as_method(in_process.skills)
    expand_skill = as_method(in_process.expand_skill)
    working = as_method(in_process.working)
    has_worker = as_method(in_process.has_worker)
    diagnose = as_method(in_process.diagnose)

    # Looking after the journal.
    export_runs = as_method(upkeep.export_runs)
    import_runs = as_method(upkeep.import_runs)
    prune = as_method(upkeep.prune)
    clean = as_method(upkeep.clean)

    def acting_as(self, actor: str, *, session: str | None = None, forwarded: bool = False) -> "Runtime":
        """Return the same runtime for another caller, whom the journal then records.

        Args:
            actor: `user`, `agent` or `program`, and after a colon, which one.
            session: The chat that asks. `all` then means the runs that it launched or resumed.
            forwarded: Whether the requests come from another process, and so must not be sent on again.
        """
        session = session or self.caller.session
        return Runtime(
            self.host, msgspec.structs.replace(self.caller, actor=actor, session=session, forwarded=forwarded)
        )

    def for_whole_project(self) -> "Runtime":
        """Return the same runtime for a caller to whom `all` means the project's runs, in whichever process."""
        return Runtime(self.host, msgspec.structs.replace(self.caller, whole_project=True))

    def limited_to(self, limit: ToolLimit) -> "Runtime":
        """Return the same runtime for a caller with fewer tools. Its runs, forks and schedules record the limit."""
        return Runtime(self.host, self.caller.limited_to(limit))

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        """Put open questions to this adapter from now on. `None` withdraws the last one, and answers nothing."""
        self.host.feature(Presenter).bind(human_input)

    async def find_widget(self, run_id: str, name: str) -> Callable[..., object] | None:
        """Return the widget factory of a `ctx.ui.custom` question, or `None` unless this runtime has the run.

        `run_id` is the run's whole id, and `name` is the question's `initial`.
        """
        return await steering.find_widget(self.host, run_id, name)

    def session_library(self) -> "Library":
        """Return the project's stored chat sessions, from where the setting `sessions.storage` says they are."""
        from atomic.sessions.library import Library

        return Library.of(self.host)

    def open_post_mortem(
        self, run_id: str, stage_id: str, *, human_input: HumanInput | None = None
    ) -> "AbstractAsyncContextManager[Session]":
        """Open a session that goes on from a finished stage's conversation, with its folder, model, tools and sandbox.

        What is said there is kept apart from the run. Raises `WorkflowRunControlError` if the stage has not finished.
        """
        from atomic.sessions.follow_ups import FollowUps

        return self.host.feature(FollowUps).open(self, run_id, stage_id, human_input)
