"""`define_workflow(…).for_agent(…).run(…).compile()`: another way to write a `Workflow`."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import attrs

from atomic.authoring.context import Context
from atomic.authoring.definition import Workflow, require_version
from atomic.authoring.inputs import REQUIRED, Parameter
from atomic.authoring.options import StageOptions
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import InvalidDefinition, InvalidInput

if TYPE_CHECKING:
    from atomic.authoring.stages import Stage

R = TypeVar("R")
S = TypeVar("S")
InputType = Literal["string", "text", "enum"]


@attrs.frozen
class Input:
    """A `string` or a longer `text` is kept as it was typed. An `enum` is one of `values`."""

    name: str
    type: InputType = "string"
    required: bool = attrs.field(default=False, kw_only=True)
    description: str = attrs.field(default="", kw_only=True)
    values: Sequence[str] = attrs.field(default=(), kw_only=True)
    default: str | None = attrs.field(default=None, kw_only=True)
    placeholder: str | None = attrs.field(default=None, kw_only=True)
    """An example, for people. It is never a value."""

    def parameter(self) -> Parameter:
        what = f"Input {self.name!r}"
        if not re.fullmatch(r"\w[\w-]*", check(self.name, str, "An input's name")):
            raise InvalidInput(f"{self.name!r} is no input name: use letters, digits, '-' and '_'.")
        values = check(self.values, list[str], f"{what}: values")
        if (check(self.type, InputType, f"{what}: type") == "enum") != bool(values):
            raise InvalidInput(f"{what}: an enum needs `values`, and no other type takes them.")
        kind: Any = Literal[tuple(values)] if values else str
        description = " ".join(filter(None, [self.description, self.placeholder and f"(such as {self.placeholder!r})"]))
        if self.default is not None:
            return Parameter(self.name, kind, check(self.default, kind, f"{what}: default"), description)
        if self.required:
            return Parameter(self.name, kind, REQUIRED, description)
        return Parameter(self.name, kind | None, None, description)


class _UniqueStages(Context):
    """The same context, which refuses a stage's name the second time."""

    def __init__(self, context: Context) -> None:
        vars(self).update(vars(context))
        self._stage_names: set[str] = set()

    def _stage(self, name: str, schema: Any, options: StageOptions) -> "Stage[Any]":
        stage = super()._stage(name, schema, options)
        if name in self._stage_names:
            raise InvalidInput(
                f"Two stages are named {name!r}. In a workflow from the builder, each needs its own name."
            )
        self._stage_names.add(name)
        return stage


@attrs.frozen
class Builder(Generic[R]):
    """Each call gives a new builder, so one definition can be the start of several variants."""

    _name: str
    _description: str
    _inputs: tuple[Parameter, ...]
    _budget: Budget | None
    _agent: str | None = None
    _body: Callable[[Context], Awaitable[R]] | None = None

    def for_agent(self, agent: str) -> "Builder[R]":
        """The agent of stages that name none. Workflows with one name and different agents are variants."""
        if not isinstance(agent, str) or not agent:
            raise InvalidDefinition(f"Workflow {self._name!r}: for_agent takes an agent's name, not {agent!r}.")
        return attrs.evolve(self, agent=agent)

    def run(self, body: Callable[[Context], Awaitable[S]]) -> "Builder[S]":
        """`body` takes the context, and finds its inputs in `ctx.inputs`."""
        try:
            inspect.signature(body).bind(None)
        except (TypeError, ValueError):
            pass
        else:
            if inspect.iscoroutinefunction(body):
                return Builder(self._name, self._description, self._inputs, self._budget, self._agent, body)
        raise InvalidDefinition(f"Workflow {self._name!r}: run takes an `async def` function of the context alone.")

    def compile(self) -> Workflow[R]:
        if not (body := self._body):
            raise InvalidDefinition(f"Workflow {self._name!r} has no body. Call .run(body) before .compile().")
        inner: Any = body
        while isinstance(inner, functools.partial):
            inner = inner.func

        @functools.wraps(inner)
        async def function(context: Context, /, **_inputs: object) -> R:
            return await body(_UniqueStages(context))

        return Workflow(
            name=self._name,
            description=self._description,
            function=function,
            declared=self._inputs,
            budget=self._budget,
            agent=self._agent,
            module=_module_being_run(),
        )


def _module_being_run() -> dict[str, Any] | None:
    """The globals of the file whose top level led here, perhaps through a helper in another file."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals if frame else None


def define_workflow(
    name: str,
    description: str,
    inputs: Sequence[Input] = (),
    *,
    min_version: str | None = None,
    budget: Budget | None = None,
) -> Builder[Any]:
    """Begins a workflow. Raises `InvalidDefinition`, also if this Atomic is older than `min_version`."""
    try:
        if check(min_version, str | None, "min_version"):
            require_version(name, str(min_version))
        if not isinstance(inputs, list | tuple) or not all(isinstance(each, Input) for each in inputs):
            raise InvalidInput("inputs must be a list of Input(…).")
        names = [each.name for each in inputs]
        if twice := next((each for each in names if names.count(each) > 1), None):
            raise InvalidInput(f"Two inputs are named {twice!r}.")
        parameters = tuple(each.parameter() for each in inputs)
        return Builder(check(name, str, "name"), check(description, str, "description"), parameters, budget)
    except InvalidDefinition:
        raise
    except InvalidInput as error:
        raise InvalidDefinition(f"Workflow {name!r}: {error}") from None
