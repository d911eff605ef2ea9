"""The options of the context's calls, and their checks."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from atomic.authoring.results import StageResult
from atomic.values.budget import Budget
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.models.protocol import Model

PathLike: TypeAlias = str | os.PathLike[str]
FailureMode = Literal["raise", "return"]

_LONGEST_WAIT_SECONDS = 1000 * 365 * 86_400
"""A longer wait is cut to this one, whose end is still a date that Python can show."""


class ToolOptions(TypedDict, total=False):
    """The options of `ctx.tool`, which `ctx.shell` takes too."""

    retries: int
    """How many more attempts to make after an error. The default is none."""
    backoff: float
    """Seconds before the first retry, 1 by default. Each later one waits twice as long, up to five minutes."""
    timeout: float | None
    """Seconds for each attempt."""
    on_interrupt: Literal["retry", "ask"]
    """Whether a call that a crash, quit or cancel cut off is simply repeated, or only once a person agrees."""


class ShellOptions(ToolOptions, total=False):
    """The options of `ctx.shell`."""

    check: bool
    """Whether an exit status other than 0 raises `ShellFailed`, as it does by default."""
    cwd: PathLike | None
    """The command's folder, relative to `ctx.cwd`."""
    env: dict[str, str] | None
    """Variables to add to the command's environment."""
    input: str | None
    """Text for its standard input."""
    sandbox: bool | Literal["required"] | None
    """Whether to confine it as an agent's shell is. By default it has the user's own rights."""
    network: bool | Sequence[str] | None
    """What it may reach, as for a stage. Giving this confines the command."""


class StageOptions(TypedDict, total=False):
    """The options of `ctx.task`, `ctx.stage` and `Task`."""

    model: "str | Model | None"
    """`provider/id`, `provider/id:effort`, `auto`, or a model object. The default is the run's."""
    fallback_models: Sequence[str]
    """The models to try, in order, if that one fails."""
    agent: str | None
    """An external agent, or `atomic` for Atomic's own. The default is `ctx.agent`."""
    system: str | None
    """Text to add to the system prompt."""
    system_prompt: str | None
    """Text in place of Atomic's own instructions. Standing instructions, skills and `system` still follow it."""
    tools: Sequence[str] | None
    """The names of the tools that the agent gets, in place of the default ones."""
    excluded_tools: Sequence[str]
    """The names of tools that it does not get."""
    custom_tools: Sequence[Callable[..., Any]]
    """Typed functions that it can call as tools."""
    mcp: Any
    """The MCP servers whose tools it gets."""
    permissions: Literal["ask", "allow", "deny"] | None
    """What happens when an external agent asks for permission."""
    previous: object
    """Earlier results, or any data, to put before the prompt."""
    reads: Sequence[PathLike]
    """Files that the agent is told to read first."""
    output: PathLike | None
    """A file for the result: its text, or its `value` as JSON."""
    context: str | StageResult[Any]
    """`fresh`, or the name or result of a finished stage whose conversation this one begins with."""
    cwd: PathLike | None
    """The agent's folder, relative to `ctx.cwd`."""
    worktree: bool
    """Whether it works in a git worktree of its own."""
    sandbox: bool | Literal["required"] | None
    """Whether it is confined. The default comes from the settings."""
    network: bool | Sequence[str] | None
    """What it may reach: everything, nothing, or a list of hosts and presets. The default comes from the settings."""
    secrets: Sequence[str]
    """The names of secret variables to give its shell, which otherwise lacks them. Their values are masked."""
    group: str | None
    """Its Intercom group. Stages hear each other only within one. The default is the whole run's."""
    commands: Mapping[str, Callable[..., Any]]
    """Typed functions that its shell can call through the stage's socket."""
    check: str | None
    """A shell command that must pass when the agent has answered. A failure goes back to the agent."""
    rounds: int
    """How many answers the agent may give before a failed `check` raises `StageFailed`. The default is 3."""
    max_turns: int | None
    """How many turns the agent may take before the stage raises `StageFailed`."""
    timeout: float | None
    """Seconds for each prompt, after which it raises `StepTimeout`."""
    budget: Budget | None
    """Caps on what the stage may spend."""


def seconds(value: Any, name: str) -> float:
    """Return the option `name` as a number of seconds, or raise `InvalidInput`."""
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise InvalidInput(f"{name} must be a number of seconds, zero or more, not {value!r}.")
    return float(min(value, _LONGEST_WAIT_SECONDS))


def whole(value: Any, name: str, least: int) -> int:
    """Return the option `name` if it is a whole number of at least `least`, or raise `InvalidInput`."""
    if type(value) is not int or value < least:
        raise InvalidInput(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return value


def refuse_unknown(given: Any, known: Any, call: str) -> None:
    """Raise `InvalidInput` if `call` was given an option that the `TypedDict` class `known` lacks."""
    for name in given.keys() - known.__annotations__.keys():
        raise InvalidInput(f"{call} has no option {name!r}.{did_you_mean(name, known.__annotations__)}")
