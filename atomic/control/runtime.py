"""The runtime: every operation as a method, on one journal, for one project."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from atomic.control import operations
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import lazy_method
from atomic.control.presenter import HumanInput, Presenter
from atomic.values.checking import check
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
    `atomic.control.operations`, whose module is imported when the method is first used.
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
    find_workflow = lazy_method(lambda: operations.in_process.find_workflow)
    list_workflows = lazy_method(lambda: operations.definitions.list_workflows)
    get_workflow = lazy_method(lambda: operations.definitions.get_workflow)
    get_inputs = lazy_method(lambda: operations.definitions.get_inputs)
    list_models = lazy_method(lambda: operations.definitions.list_models)
    reload = lazy_method(lambda: operations.definitions.reload)

    # Starting and continuing.
    start = lazy_method(lambda: operations.launching.start)
    run = lazy_method(lambda: operations.launching.run)
    rehearse = lazy_method(lambda: operations.launching.rehearse)
    resume = lazy_method(lambda: operations.launching.resume)
    interrupted = lazy_method(lambda: operations.launching.interrupted)
    recover = lazy_method(lambda: operations.launching.recover)

    # Edits.
    check = lazy_method(lambda: operations.checking.check)
    preview_resume = lazy_method(lambda: operations.checking.preview_resume)

    # Forks.
    fork = lazy_method(lambda: operations.forking.fork)
    start_fork = lazy_method(lambda: operations.forking.start_fork)
    definition_for_fork = lazy_method(lambda: operations.forking.definition_for_fork)
    fork_report = lazy_method(lambda: operations.forking.fork_report)

    # Looking.
    status = lazy_method(lambda: operations.inspection.status)
    get_run = lazy_method(lambda: operations.inspection.get_run)
    list_runs = lazy_method(lambda: operations.inspection.list_runs)
    get_standing = lazy_method(lambda: operations.inspection.get_standing)
    get_excerpt = lazy_method(lambda: operations.inspection.get_excerpt)
    get_questions = lazy_method(lambda: operations.inspection.get_questions)
    find_question = lazy_method(lambda: operations.inspection.find_question)
    get_stages = lazy_method(lambda: operations.inspection.get_stages)
    get_stage = lazy_method(lambda: operations.inspection.get_stage)
    transcript = lazy_method(lambda: operations.inspection.transcript)
    logs = lazy_method(lambda: operations.logs.logs)
    graph = lazy_method(lambda: operations.inspection.graph)
    report = lazy_method(lambda: operations.reports.report)
    wait = lazy_method(lambda: operations.inspection.wait)
    show_plan = lazy_method(lambda: operations.plans.show_plan)
    revisions = lazy_method(lambda: operations.plans.revisions)

    # Files.
    diff = lazy_method(lambda: operations.files.diff)
    review = lazy_method(lambda: operations.reviews.review)
    undo = lazy_method(lambda: operations.files.undo)
    apply = lazy_method(lambda: operations.files.apply)

    # Measuring.
    usage = lazy_method(lambda: operations.measuring.usage)
    compare = lazy_method(lambda: operations.measuring.compare)
    record = lazy_method(lambda: operations.measuring.record)

    # Subscriptions.
    observe = lazy_method(lambda: operations.observation.observe)
    stream = lazy_method(lambda: operations.observation.stream)
    output = lazy_method(lambda: operations.logs.output)
    lifecycle = lazy_method(lambda: operations.lifecycle.lifecycle)
    notices = lazy_method(lambda: operations.lifecycle.notices)

    # Acting on a run.
    answer = lazy_method(lambda: operations.steering.answer)
    steer = lazy_method(lambda: operations.steering.steer)
    withdraw = lazy_method(lambda: operations.steering.withdraw)
    switch = lazy_method(lambda: operations.steering.switch)
    tasks = lazy_method(lambda: operations.steering.tasks)
    task = lazy_method(lambda: operations.steering.task)
    pause = lazy_method(lambda: operations.steering.pause)
    quit = lazy_method(lambda: operations.steering.quit)
    cancel = lazy_method(lambda: operations.steering.cancel)
    unload = lazy_method(lambda: operations.steering.unload)
    delete = lazy_method(lambda: operations.steering.delete)

    # Messages.
    send = lazy_method(lambda: operations.messaging.send)
    ask = lazy_method(lambda: operations.messaging.ask)
    relay = lazy_method(lambda: operations.messaging.relay)
    chat = lazy_method(lambda: operations.post_mortem.chat)

    # Schedules.
    schedule = lazy_method(lambda: operations.scheduling.schedule)
    schedules = lazy_method(lambda: operations.scheduling.schedules)
    unschedule = lazy_method(lambda: operations.scheduling.unschedule)

    # This process.
    on_commits = lazy_method(lambda: operations.in_process.on_commits)
    hosted_runs = lazy_method(lambda: operations.in_process.hosted_runs)
    package_folders = lazy_method(lambda: operations.in_process.package_folders)
    key_providers = lazy_method(lambda: operations.in_process.key_providers)
    skills = lazy_method(lambda: operations.in_process.skills)
    expand_skill = lazy_method(lambda: operations.in_process.expand_skill)
    working = lazy_method(lambda: operations.in_process.working)
    has_worker = lazy_method(lambda: operations.in_process.has_worker)
    find_widget = lazy_method(lambda: operations.steering.find_widget)
    diagnose = lazy_method(lambda: operations.in_process.diagnose)

    # Looking after the journal.
    export_runs = lazy_method(lambda: operations.upkeep.export_runs)
    import_runs = lazy_method(lambda: operations.upkeep.import_runs)
    prune = lazy_method(lambda: operations.upkeep.prune)
    clean = lazy_method(lambda: operations.upkeep.clean)

    def acting_as(self, actor: str, *, session: str | None = None) -> "Runtime":
        """Return the same runtime for another caller, whom the journal then records.

        Args:
            actor: `user`, `agent` or `program`, and after a colon, which one.
            session: The chat that asks. `all` then means the runs that it launched or resumed.
        """
        check(actor, str, "actor")
        session = check(session, str, "session") if session else self.caller.session
        return Runtime(self.host, msgspec.structs.replace(self.caller, actor=actor, session=session))

    def for_whole_project(self) -> "Runtime":
        """Return the same runtime for a caller to whom `all` means the project's runs, in whichever process."""
        return Runtime(self.host, msgspec.structs.replace(self.caller, whole_project=True))

    def limited_to(self, limit: ToolLimit) -> "Runtime":
        """Return the same runtime for a caller with fewer tools. Its runs, forks and schedules record the limit."""
        return Runtime(self.host, self.caller.limited_to(limit))

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        """Put open questions to this adapter from now on. `None` withdraws the last one, and answers nothing."""
        self.host.feature(Presenter).bind(human_input)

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
