"""A workflow: a function, with its declared inputs and outputs."""

import contextlib
import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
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
    from atomic.triggers.kinds import Trigger

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


@attrs.frozen(eq=False, slots=False, kw_only=True)
class Workflow(Generic[R_co]):
    """An async function that Atomic can run durably, with its name, inputs and defaults.

    `@workflow` and `define_workflow` make one. It is not called directly: pass it to `atomic.run` or `Runtime.start`,
    or nest it in another with `ctx.workflow`. Keep it in a top-level variable, where `resume` can find it again.

    Attributes:
        name: What commands and lists call it.
        description: What it does, for people and for agents that choose a workflow.
        function: Its body, which takes the context and then the inputs by name.
        budget: The caps of its runs, where the launch sets none.
        agent: The external agent of its stages that name none.
        heartbeat_interval: Seconds between the notices of progress that a chat gets of a run, or 0 for none.
        worktree: Whether each run works in a git worktree of its own. With `None`, only a triggered run does.
        on: The triggers that start it.

    Raises:
        InvalidDefinition: The name has a character that is not allowed, or the function is not async.
    """

    name: str
    description: str
    function: Callable[..., Awaitable[R_co]]
    declared: tuple[Parameter, ...] | None = None
    """The inputs, where they are not the function's own parameters."""
    budget: Budget | None = None
    agent: str | None = None
    heartbeat_interval: float = 900
    worktree: bool | None = None
    on: "Sequence[Trigger]" = ()
    module: dict[str, Any] | None = attrs.field(default=None, repr=False)
    """The globals of the module that made it, which may have imported its function."""
    verify: "Callable[[Services, RunCreated], None] | None" = attrs.field(default=None, repr=False)
    """Is called before a run is made, and raises if the runtime could not carry it out."""
    text: bytes | None = attrs.field(default=None, repr=False)
    """The bytes of its file when it was defined. The file may be edited while the process lasts."""

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise InvalidDefinition(f"{self.name!r} is no workflow name: use letters, digits, '-', '_' and '.'.")
        if not inspect.iscoroutinefunction(self.function):
            raise InvalidDefinition(f"Workflow {self.name!r} must be an `async def` function.")
        if self.on != ():
            from atomic.triggers.kinds import check_triggers

            check_triggers(self.name, self.on)
        if self.text is None and self.source:
            # The loader has the bytes that were imported, even if the file has changed since.
            read = getattr(self.home.get("__loader__"), "get_data", None)
            with contextlib.suppress(OSError):
                object.__setattr__(self, "text", read(self.home["__file__"]) if read else self.source.read_bytes())

    @functools.cached_property
    def inputs(self) -> tuple[Parameter, ...]:
        """Its inputs, in order. Reading this raises `InvalidDefinition` if the function's signature is unusable."""
        if self.declared is not None:
            return self.declared
        return parameters_of(self.function, self._hints, self.name)

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        """The function's annotations. They are resolved on first use, so a type may be defined below the workflow."""
        try:
            return typing.get_type_hints(self.function, include_extras=True)
        except Exception as error:
            raise InvalidDefinition(f"Workflow {self.name!r} has an annotation that fails: {error}") from None

    @functools.cached_property
    def namespace(self) -> dict[str, Any]:
        """The globals of its function, where the classes of its stored values are looked up."""
        return inspect.unwrap(self.function).__globals__  # type: ignore[no-any-return]

    @property
    def home(self) -> dict[str, Any]:
        """The globals of the module in which it can be found again."""
        return self.module or self.namespace

    @functools.cached_property
    def source(self) -> Path | None:
        """The file in which it can be found again, or `None` if it was not defined in a file."""
        file = self.home.get("__file__")
        return Path(file).absolute() if file else None

    def check_inputs(self, given: Mapping[str, object]) -> dict[str, Any]:
        """Return every input as an instance of its declared type, with defaults for those that were not given.

        Raises `InvalidInput`, which lists each input that is unknown, missing or of the wrong type.
        """
        return check_inputs(self.inputs, given, self.name)

    def check_output(self, result: object) -> Any:
        """Return the body's result as its annotated type, if it has one. Raises `InvalidInput` if it does not fit."""
        if "return" not in self._hints:
            return result
        return check(result, self._hints["return"], f"The result of workflow {self.name!r}")


def require_version(name: str, minimum: str) -> None:
    """Raise `InvalidDefinition` for the workflow `name` if this Atomic is older than `minimum`."""
    from importlib.metadata import version  # It loads slowly, and few workflows name a version.

    installed = version("atomic-runtime")
    if _version_numbers(installed) < _version_numbers(minimum):
        raise InvalidDefinition(f"Workflow {name!r} needs Atomic {minimum} or later, and this is {installed}.")


def _version_numbers(version: str) -> list[int]:
    """Return a version's first three numbers. Those that it lacks are 0."""
    numbers = [int(digits) for digits in re.findall(r"\d+", version)]
    return [*numbers, 0, 0, 0][:3]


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
    worktree: bool | None = ...,
    on: "Sequence[Trigger]" = ...,
) -> Callable[[Callable[..., Awaitable[R]]], Workflow[R]]: ...
def workflow(
    function: Any = None, /, *, name: str | None = None, min_version: str | None = None, **options: Any
) -> Any:
    """Make an async function a workflow. Write `@workflow`, or `@workflow(...)` with options.

        @workflow(budget=Budget(cost=2))
        async def fix_tests(ctx: Context, command: str = "make test") -> str:
            tests = await ctx.shell("tests", command, check=False)
            return (await ctx.task("fix", "Make these tests pass.", previous=tests.stdout)).text

    The function's first parameter is the `Context`, and the others are the workflow's inputs. Their annotations check
    what a launch gives, and never coerce it. `Annotated` may add a description and `Bounds`. The docstring describes
    the workflow, and the return annotation checks its result.

    The function runs again from the top on every resume, and its finished steps then return what they returned
    before. It must therefore read files, the clock and the environment only inside steps.

    Args:
        name: The workflow's name. The default is the function's, with hyphens for underscores.
        budget: The caps of its runs, where the launch sets none.
        agent: The external agent of stages that name none. Workflows with one name and different agents are variants,
            among which `--agent` chooses.
        heartbeat_interval: Seconds between the notices of progress that a chat gets of a run. The default is 900, and
            0 means none.
        min_version: The oldest version of Atomic that can run it.
        worktree: Give each run a git worktree of its own as its `ctx.cwd`. By default only a triggered run gets one.
        on: The `Webhook`, `Poll` and `Issues` triggers that start it, while its project has a server or a worker.

    Returns:
        A `Workflow`, in place of the function.

    Raises:
        InvalidDefinition: The function is not async, the name is not allowed, or this Atomic is too old. A mistake in
            the signature is reported later, when the inputs are first needed.
    """

    def define(function: Callable[..., Awaitable[R]]) -> Workflow[R]:
        workflow_name = name or function.__name__.replace("_", "-")
        if min_version:
            require_version(workflow_name, min_version)
        description = inspect.getdoc(function) or ""
        return Workflow(name=workflow_name, description=description, function=function, **options)

    return define if function is None else define(function)
