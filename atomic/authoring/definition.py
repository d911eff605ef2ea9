"""A workflow: a function, with its declared inputs and outputs."""

import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import attrs

from atomic.authoring.inputs import Parameter, check_inputs, parameters_of
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import InvalidDefinition

if TYPE_CHECKING:
    from atomic.agent.services import Services
    from atomic.journal.events import RunCreated

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


@attrs.frozen(eq=False, slots=False, kw_only=True)
class Workflow(Generic[R_co]):
    name: str
    description: str
    function: Callable[..., Awaitable[R_co]]
    """Takes the context, then the inputs by name."""
    declared: tuple[Parameter, ...] | None = None
    """The inputs, where they are not the function's own parameters."""
    budget: Budget | None = None
    agent: str | None = None
    heartbeat_interval: float = 900
    worktree: bool = False
    """Whether each run works in a git worktree of its own."""
    module: dict[str, Any] | None = attrs.field(default=None, repr=False)
    """The globals of the module that made it, which may have imported its function."""
    verify: "Callable[[Services, RunCreated], None] | None" = attrs.field(default=None, repr=False)
    """Refuses a run that is about to be made, for what only the runtime can tell."""

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise InvalidDefinition(f"{self.name!r} is no workflow name: use letters, digits, '-', '_' and '.'.")
        if not inspect.iscoroutinefunction(self.function):
            raise InvalidDefinition(f"Workflow {self.name!r} must be an `async def` function.")

    @functools.cached_property
    def inputs(self) -> tuple[Parameter, ...]:
        return parameters_of(self.function, self._hints, self.name) if self.declared is None else self.declared

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        """Resolved on first use, so that a type may be defined below the workflow."""
        try:
            return typing.get_type_hints(self.function, include_extras=True)
        except Exception as error:
            raise InvalidDefinition(f"Workflow {self.name!r} has an annotation that fails: {error}") from None

    @functools.cached_property
    def namespace(self) -> dict[str, Any]:
        """The globals of its function."""
        return inspect.unwrap(self.function).__globals__  # type: ignore[no-any-return]

    @property
    def home(self) -> dict[str, Any]:
        """The globals of the module in which it can be found again."""
        return self.module or self.namespace

    @functools.cached_property
    def source(self) -> Path | None:
        file = self.home.get("__file__")
        return Path(file).absolute() if file else None

    def check_inputs(self, given: Mapping[str, object]) -> dict[str, Any]:
        """Every input with its declared type, defaults included. Raises `InvalidInput`."""
        return check_inputs(self.inputs, given, self.name)

    def check_output(self, result: object) -> Any:
        if "return" not in self._hints:
            return result
        return check(result, self._hints["return"], f"The result of workflow {self.name!r}")


def require_version(name: str, minimum: str) -> None:
    from importlib.metadata import version

    def numbers(text: str) -> list[int]:
        return [*map(int, re.findall(r"\d+", text)), 0, 0, 0][:3]

    if numbers(installed := version("atomic-runtime")) < numbers(minimum):
        raise InvalidDefinition(f"Workflow {name!r} needs Atomic {minimum} or later, and this is {installed}.")


@overload
def workflow(function: Callable[..., Awaitable[R]], /) -> Workflow[R]: ...
@overload
def workflow(
    *,
    name: str | None = ...,
    budget: Budget | None = ...,
    agent: str | None = ...,
    heartbeat_interval: float = ...,
    min_version: str | None = ...,
    worktree: bool = ...,
) -> Callable[[Callable[..., Awaitable[R]]], Workflow[R]]: ...
def workflow(
    function: Any = None, /, *, name: str | None = None, min_version: str | None = None, **options: Any
) -> Any:
    """Makes an async function a workflow. Its parameters after `ctx` are the inputs."""

    def define(function: Callable[..., Awaitable[R]]) -> Workflow[R]:
        called = name or function.__name__.replace("_", "-")
        if min_version:
            require_version(called, min_version)
        return Workflow(name=called, description=inspect.getdoc(function) or "", function=function, **options)

    return define if function is None else define(function)
