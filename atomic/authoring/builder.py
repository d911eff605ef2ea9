"""`define_workflow(…).for_agent(…).run(…).compile()`: another way to write a `Workflow`."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Literal, TypeVar

import attrs

from atomic.authoring.context import Context
from atomic.authoring.definition import Workflow, require_version
from atomic.authoring.inputs import REQUIRED, Parameter
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import InvalidDefinition, InvalidInput

R = TypeVar("R")
S = TypeVar("S")
InputType = Literal["string", "text", "enum"]


@attrs.frozen
class Input:
    """An input of a workflow from `define_workflow`. It becomes the flag `--name=value` and `ctx.inputs[name]`.

    Attributes:
        name: Letters, digits, `-` and `_`.
        type: A `string` is kept as it was typed. So is a `text`, which tells the reader that it may be long. An `enum`
            is one of `values`.
        required: Whether a launch must give it, if it has no default. Otherwise it is `None` when it is left out.
        description: What it is for, as `--help` shows.
        values: The choices of an `enum`. No other type takes them.
        default: Its value when it is left out.
        placeholder: An example, for people. It is never used as a value.
    """

    name: str
    type: InputType = "string"
    required: bool = attrs.field(default=False, kw_only=True)
    description: str = attrs.field(default="", kw_only=True)
    values: Sequence[str] = attrs.field(default=(), kw_only=True)
    default: str | None = attrs.field(default=None, kw_only=True)
    placeholder: str | None = attrs.field(default=None, kw_only=True)

    def parameter(self) -> Parameter:
        """Return the input as a workflow holds it. Raises `InvalidInput` if its fields are wrong."""
        what = f"Input {self.name!r}"
        if not re.fullmatch(r"\w[\w-]*", check(self.name, str, "An input's name")):
            raise InvalidInput(f"{self.name!r} is no input name: use letters, digits, '-' and '_'.")
        values = check(self.values, list[str], f"{what}: values")
        is_enum = check(self.type, InputType, f"{what}: type") == "enum"
        if is_enum != bool(values):
            raise InvalidInput(f"{what}: an enum needs `values`, and no other type takes them.")
        kind: Any = Literal[tuple(values)] if values else str
        example = f"(such as {self.placeholder!r})" if self.placeholder else ""
        description = " ".join(part for part in (self.description, example) if part)
        if self.default is not None:
            return Parameter(self.name, kind, check(self.default, kind, f"{what}: default"), description)
        if self.required:
            return Parameter(self.name, kind, REQUIRED, description)
        return Parameter(self.name, kind | None, None, description)


@attrs.frozen
class Builder(Generic[R]):
    """A workflow that is being defined. `define_workflow` makes one, and `compile` turns it into a `Workflow`.

    A builder never changes. Each call returns a new one, so one definition can be the start of several variants.
    """

    _name: str
    _description: str
    _inputs: tuple[Parameter, ...]
    _budget: Budget | None
    _agent: str | None = None
    _body: Callable[[Context], Awaitable[R]] | None = None

    def for_agent(self, agent: str) -> "Builder[R]":
        """Return a builder whose stages use this external agent, unless they name their own.

        Workflows with one name and different agents are variants, among which `--agent` chooses.

        Raises:
            InvalidDefinition: `agent` is empty, or is no string.
        """
        if not isinstance(agent, str) or not agent:
            raise InvalidDefinition(f"Workflow {self._name!r}: for_agent takes an agent's name, not {agent!r}.")
        return attrs.evolve(self, agent=agent)

    def run(self, body: Callable[[Context], Awaitable[S]]) -> "Builder[S]":
        """Return a builder with this body. Nothing runs yet.

        Args:
            body: An async function that takes the context alone, and finds its inputs in `ctx.inputs`. It is replayed
                on resume, like any workflow's. Each stage that it starts needs a name of its own.

        Raises:
            InvalidDefinition: `body` is not such a function.
        """
        if not (inspect.iscoroutinefunction(body) and _takes_one_argument(body)):
            raise InvalidDefinition(f"Workflow {self._name!r}: run takes an `async def` function of the context alone.")
        return Builder(self._name, self._description, self._inputs, self._budget, self._agent, body)

    def compile(self) -> Workflow[R]:
        """Return the `Workflow`. Keep it in a top-level variable, where discovery and `resume` look for it.

        Raises:
            InvalidDefinition: `run` has not been called, or the workflow's name is not allowed.
        """
        body = self._body
        if not body:
            raise InvalidDefinition(f"Workflow {self._name!r} has no body. Call .run(body) before .compile().")
        inner: Any = body
        while isinstance(inner, functools.partial):
            inner = inner.func

        @functools.wraps(inner)
        async def function(context: Context, /, **_inputs: object) -> R:
            context._require_unique_stage_names()
            return await body(context)

        return Workflow(
            name=self._name,
            description=self._description,
            function=function,
            declared=self._inputs,
            budget=self._budget,
            agent=self._agent,
            module=_module_being_run(),
        )


def _takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def _module_being_run() -> dict[str, Any] | None:
    """Return the globals of the file whose top level led here, perhaps through a helper in another file."""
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
    """Begin a workflow as a chain of calls, which is an alternative to `@workflow`.

        hello = define_workflow("hello", "Greets you.", [Input("name", required=True)]).run(greet).compile()

    It suits a workflow whose inputs are text, or that has a variant for each external agent.

    Args:
        name: The workflow's name: letters, digits, `-`, `_` and `.`.
        description: What it does.
        inputs: Its inputs, each with a name of its own.
        min_version: The oldest version of Atomic that can run it.
        budget: The caps of its runs, where the launch sets none.

    Returns:
        A builder, on which to call `run`, perhaps `for_agent`, and then `compile`.

    Raises:
        InvalidDefinition: An argument or an input is wrong, or this Atomic is older than `min_version`.
    """
    try:
        if check(min_version, str | None, "min_version"):
            require_version(name, str(min_version))
        if not isinstance(inputs, list | tuple) or not all(isinstance(each, Input) for each in inputs):
            raise InvalidInput("inputs must be a list of Input(…).")
        names = [each.name for each in inputs]
        repeated = [each for each in names if names.count(each) > 1]
        if repeated:
            raise InvalidInput(f"Two inputs are named {repeated[0]!r}.")
        parameters = tuple(each.parameter() for each in inputs)
        return Builder(check(name, str, "name"), check(description, str, "description"), parameters, budget)
    except InvalidDefinition:
        raise
    except InvalidInput as error:
        raise InvalidDefinition(f"Workflow {name!r}: {error}") from None
