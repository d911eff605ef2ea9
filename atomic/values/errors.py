"""The errors that users see. Each has a stable `code`, and a message that says what to do next."""

from collections.abc import Mapping, Sequence
from typing import Literal


class AtomicError(Exception):
    """A failure that Atomic can explain, so it is shown without a traceback.

    It is the base of all of Atomic's errors. Its message says what happened and what to do next.

    Attributes:
        code: A stable name for the kind of failure. Programs should test this, and not the message.
    """

    code = "error"


class InvalidInput(AtomicError, ValueError):
    """A value, option or argument is not what was declared.

    The message names the value, and what was expected of it. It is also a `ValueError`.
    """

    code = "INVALID_INPUT"


class InvalidConfig(InvalidInput):
    """A settings file cannot be used.

    The message names the file and the mistake. An environment variable that cannot be used raises it too.
    """

    code = "CONFIG_INVALID"


class InvalidDefinition(InvalidInput):
    """A workflow cannot be loaded, or is not well formed.

    The fault is in the workflow's source or its plan, and not in the inputs that it was given.
    """

    code = "INVALID_DEFINITION"


class WorkflowNotFound(InvalidInput):
    """No workflow has this name or path.

    A project's own workflows are found only once the project is trusted.
    """

    code = "WORKFLOW_NOT_FOUND"


class NotReplayable(AtomicError):
    """A step was called in a way that could not be repeated on resume.

    A step may not be called from a task that has no branch, from inside a tool, or under a Trio deadline. Use
    `ctx.map`, `ctx.parallel` or `ctx.branch`, a nested workflow, and `ctx.timeout` instead.
    """

    code = "not_replayable"


class NotStorable(AtomicError, TypeError):
    """A value cannot be kept in the journal.

    It has a type that the journal cannot rebuild, or it is too large or too deep. Nothing is pickled. A step that
    returns such a value fails with this error, which is also a `TypeError`.
    """

    code = "not_storable"


class StepFailed(AtomicError):
    """A step ended without a result.

    A workflow may catch it and go on. A tool node raises its function's own exception instead.

    Args:
        message: What happened.
        code: A more exact code than that of the class, if there is one.
    """

    code = "step_failed"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class StepCancelled(StepFailed):
    """Someone stopped this one step. The run goes on if its author catches this.

    `atomic cancel --stage` raises it in the workflow, for example. Stopping the whole run does not.
    """

    code = "cancelled"


class StepTimeout(StepFailed, TimeoutError):
    """A step, gate or `ctx.timeout` block ran out of time.

    The work inside has been cancelled by the time that it is raised. It is also a `TimeoutError`.
    """

    code = "timeout"


class ShellFailed(StepFailed):
    """A command exited with a status other than zero.

    The message ends with the last lines of each stream.

    Attributes:
        exit_code: The command's exit status.
        stdout: What it wrote to standard output.
        stderr: What it wrote to standard error.
    """

    code = "shell_failed"

    def __init__(self, message: str, exit_code: int, stdout: str, stderr: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.stdout = stdout
        self.stderr = stderr


class StageFailed(StepFailed):
    """An agent could not finish its prompt.

    For example, its model and every fallback failed, it reached `max_turns` or its own budget, or its answer never
    fitted the schema. A missing key or a rate limit blocks the run instead: see `Blocked`.
    """

    code = "stage_failed"


class ChildFailed(StepFailed):
    """A nested workflow raised an error.

    The message names the nested workflow, and sums up its error.
    """

    code = "child_failed"


class ChildStopped(StepFailed):
    """A nested workflow exited early, or spent its own budget.

    Attributes:
        status: The status that it exited with, or `blocked` if it spent its budget.
        outputs: The outputs that it exited with, if any.
    """

    code = "child_stopped"

    def __init__(self, message: str, status: str, outputs: object = None) -> None:
        super().__init__(message)
        self.status = status
        self.outputs = outputs


BlockCode = Literal[
    "no_model",
    "auth_required",
    "quota_exceeded",
    "rate_limited",
    "unavailable",
    "budget_exceeded",
    "repeating",
    "no_sandbox",
]


class Blocked(AtomicError):
    """Work cannot go on until something outside the run changes. It stops the run, and never reaches its author.

    The run can be resumed once the cause is gone. A session has no run to stop, so there the caller gets it.

    Attributes:
        code: The cause, such as `auth_required` or `budget_exceeded`.
        until: When the block clears by itself, in seconds since the epoch, or `None` if it does not.
        backend: With `auth_required`, the provider, external agent or MCP server that needs a login.
    """

    code: BlockCode

    def __init__(
        self, code: BlockCode, message: str, until: float | None = None, *, backend: str | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.until = until
        self.backend = backend


class FilesConflict(AtomicError):
    """Changes cannot be put into a folder, or taken out of it. No file was changed.

    Attributes:
        files: The reason for each path that stands in the way.
    """

    code = "files_conflict"

    def __init__(self, message: str, files: Mapping[str, str]) -> None:
        super().__init__(message)
        self.files = dict(files)


class StaleSteps(AtomicError):
    """A fork would reuse steps although someone has since changed files that they could have read. No run was made.

    Attributes:
        listing: The part of the message that names the steps.
        steps: The reason for each of them, by its index in the source.
    """

    code = "stale_steps"

    def __init__(self, listing: str, steps: Mapping[int, str]) -> None:
        super().__init__(f"{listing}\nAdd --rerun to run them again, or --keep-files to reuse their results.")
        self.listing = listing
        self.steps = dict(steps)


class WorkflowRunControlError(AtomicError):
    """An operation on a run could not be carried out.

    Attributes:
        run_id: The run, if the operation got as far as finding one.
        failed_runs: For an operation on several runs, the `runId`, `reason` and `message` of each that failed.
    """

    code = "WORKFLOW_RUN_CONTROL_FAILED"

    def __init__(self, message: str, run_id: str | None = None, failed_runs: Sequence[Mapping[str, str]] = ()) -> None:
        super().__init__(message)
        self.run_id = run_id
        self.failed_runs = failed_runs


class WorkflowRunNotFoundError(WorkflowRunControlError):
    """The run id is unknown, malformed or ambiguous.

    If the start of an id fits several runs, give more of it.
    """

    code = "WORKFLOW_RUN_NOT_FOUND"


class WorkflowRunOwnershipError(WorkflowRunControlError):
    """Another process or another project has the run.

    One process at a time works on a run. This is also raised in a process that has lost its run to another.
    """

    code = "WORKFLOW_RUN_OWNED_ELSEWHERE"


class WorkflowRunNotResumableError(WorkflowRunControlError):
    """The run has ended, or resuming it would be unsafe.

    Resuming is unsafe if, for example, the files that the run changed are no longer as it left them.
    """

    code = "WORKFLOW_RUN_NOT_RESUMABLE"


class InsufficientState(WorkflowRunNotResumableError):
    """The run's history does not replay on the code that was asked for.

    The message names the step, and gives the commands that get past it. Nothing was changed.
    """

    code = "insufficient_state"


class WorkflowStageNotFoundError(WorkflowRunControlError):
    """No step of the run matches the selector.

    A step that the run has not reached yet cannot be selected.
    """

    code = "WORKFLOW_STAGE_NOT_FOUND"


class WorkflowStageAmbiguousError(WorkflowRunControlError):
    """Several steps match the selector.

    The message lists them, so that one can be named exactly.
    """

    code = "WORKFLOW_STAGE_AMBIGUOUS"


class WorkflowStageResumeUnsupportedError(WorkflowRunControlError):
    """No process holds the run, so it resumes only as a whole.

    Resume it without naming a stage.
    """

    code = "WORKFLOW_STAGE_RESUME_UNSUPPORTED"


class WorkflowRunStorageError(WorkflowRunControlError):
    """The journal cannot be read or written.

    What was committed before the failure is kept. It never reaches a workflow's `except Exception`.
    """

    code = "WORKFLOW_RUN_STORAGE"


class WorkflowRunControlUnavailableError(WorkflowRunControlError):
    """The runtime has closed.

    Its runs are still in the journal, where another runtime can reach them.
    """

    code = "WORKFLOW_RUN_CONTROL_UNAVAILABLE"
