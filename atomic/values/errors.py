"""The errors that users see. Each has a stable `code`, and a message that says what to do next."""

from collections.abc import Mapping, Sequence
from typing import Literal


class AtomicError(Exception):
    """A failure that Atomic can explain, so it is shown without a traceback."""

    code = "error"


class InvalidInput(AtomicError, ValueError):
    """A value, option or argument is not what was declared."""

    code = "INVALID_INPUT"


class InvalidConfig(InvalidInput):
    """A settings file cannot be used."""

    code = "CONFIG_INVALID"


class InvalidDefinition(InvalidInput):
    """A workflow cannot be loaded, or is not well formed."""

    code = "INVALID_DEFINITION"


class WorkflowNotFound(InvalidInput):
    """No workflow has this name or path."""

    code = "WORKFLOW_NOT_FOUND"


class NotReplayable(AtomicError):
    """A step was called in a way that could not be repeated on resume."""

    code = "not_replayable"


class NotStorable(AtomicError, TypeError):
    """A value cannot be kept in the journal."""

    code = "not_storable"


class StepFailed(AtomicError):
    """A step ended without a result."""

    code = "step_failed"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class StepCancelled(StepFailed):
    """Someone stopped this one step. The run goes on if its author catches this."""

    code = "cancelled"


class StepTimeout(StepFailed, TimeoutError):
    """A step, gate or `ctx.timeout` block ran out of time."""

    code = "timeout"


class ShellFailed(StepFailed):
    """A command exited with a status other than zero."""

    code = "shell_failed"

    def __init__(self, message: str, exit_code: int, stdout: str, stderr: str) -> None:
        super().__init__(message)
        self.exit_code, self.stdout, self.stderr = exit_code, stdout, stderr


class StageFailed(StepFailed):
    """An agent could not finish its prompt."""

    code = "stage_failed"


class ChildFailed(StepFailed):
    """A nested workflow raised an error."""

    code = "child_failed"


class ChildStopped(StepFailed):
    """A nested workflow exited early, or spent its own budget."""

    code = "child_stopped"

    def __init__(self, message: str, status: str, outputs: object = None) -> None:
        super().__init__(message)
        self.status, self.outputs = status, outputs


BlockCode = Literal["no_model", "auth_required", "quota_exceeded", "rate_limited", "budget_exceeded", "repeating"]


class Blocked(AtomicError):
    """Work cannot go on until something outside the run changes. It stops the run, and never reaches its author."""

    code: BlockCode

    def __init__(self, code: BlockCode, message: str, until: float | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.until = until
        """When the block clears by itself, in seconds since the epoch."""


class WorkflowRunControlError(AtomicError):
    """An operation on a run could not be carried out."""

    code = "WORKFLOW_RUN_CONTROL_FAILED"

    def __init__(self, message: str, run_id: str | None = None, failed_runs: Sequence[Mapping[str, str]] = ()) -> None:
        super().__init__(message)
        self.run_id, self.failed_runs = run_id, failed_runs


class WorkflowRunNotFoundError(WorkflowRunControlError):
    """The run id is unknown, malformed or ambiguous."""

    code = "WORKFLOW_RUN_NOT_FOUND"


class WorkflowRunOwnershipError(WorkflowRunControlError):
    """Another process or another project has the run."""

    code = "WORKFLOW_RUN_OWNED_ELSEWHERE"


class WorkflowRunNotResumableError(WorkflowRunControlError):
    """The run has ended, or resuming it would be unsafe."""

    code = "WORKFLOW_RUN_NOT_RESUMABLE"


class WorkflowStageNotFoundError(WorkflowRunControlError):
    """No step of the run matches the selector."""

    code = "WORKFLOW_STAGE_NOT_FOUND"


class WorkflowStageAmbiguousError(WorkflowRunControlError):
    """Several steps match the selector."""

    code = "WORKFLOW_STAGE_AMBIGUOUS"


class WorkflowStageResumeUnsupportedError(WorkflowRunControlError):
    """No process holds the run, so it resumes only as a whole."""

    code = "WORKFLOW_STAGE_RESUME_UNSUPPORTED"


class WorkflowRunStorageError(WorkflowRunControlError):
    """The journal cannot be read or written."""

    code = "WORKFLOW_RUN_STORAGE"


class WorkflowRunControlUnavailableError(WorkflowRunControlError):
    """The runtime has closed."""

    code = "WORKFLOW_RUN_CONTROL_UNAVAILABLE"
