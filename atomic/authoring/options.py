"""The options of the context's calls, and their checks."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from atomic.values.budget import Budget
from atomic.values.errors import InvalidInput

if TYPE_CHECKING:
    from atomic.authoring.results import StageResult
    from atomic.models.protocol import Model

PathLike: TypeAlias = str | os.PathLike[str]
FailureMode = Literal["raise", "return"]


class ToolOptions(TypedDict, total=False):
    retries: int
    backoff: float
    """Seconds before the first retry. Each later one waits twice as long."""
    timeout: float | None
    """Seconds for each attempt."""
    on_interrupt: Literal["retry", "ask"]


class ShellOptions(ToolOptions, total=False):
    check: bool
    cwd: PathLike | None
    env: dict[str, str] | None
    """Added to the user's own environment."""
    input: str | None
    sandbox: bool | Literal["required"] | None


class StageOptions(TypedDict, total=False):
    model: "str | Model | None"
    fallback_models: Sequence[str]
    agent: str | None
    system: str | None
    tools: Sequence[str] | None
    excluded_tools: Sequence[str]
    custom_tools: Sequence[Callable[..., Any]]
    mcp: Any
    permissions: Literal["ask", "allow", "deny"] | None
    previous: object
    """Earlier results, or any data, to put before the prompt."""
    reads: Sequence[PathLike]
    output: PathLike | None
    context: "str | StageResult[Any]"
    cwd: PathLike | None
    worktree: bool
    sandbox: bool | Literal["required"] | None
    secrets: Sequence[str]
    """The names of secret variables to give its shell, which otherwise lacks them. Their values are masked."""
    group: str | None
    """Its Intercom group. Stages hear each other only within one. The default is the whole run's."""
    commands: Mapping[str, Callable[..., Any]]
    """Typed functions that its shell can call through the stage's socket."""
    max_turns: int | None
    timeout: float | None
    budget: Budget | None


def seconds(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise InvalidInput(f"{name} must be a number of seconds, zero or more, not {value!r}.")
    return float(value)


def whole(value: Any, name: str, least: int) -> int:
    if type(value) is not int or value < least:
        raise InvalidInput(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return value


def refuse_unknown(given: Any, known: Any, call: str) -> None:
    from atomic.values.spelling import did_you_mean

    for name in given.keys() - known.__annotations__.keys():
        raise InvalidInput(f"{call} has no option {name!r}.{did_you_mean(name, known.__annotations__)}")
