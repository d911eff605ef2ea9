"""Python extensions: files whose `setup(extension)` adds tools, commands, providers and hooks."""

import itertools
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import msgspec

from atomic.agent.toolbox import as_tool
from atomic.models.providers import Provider, built_in, with_file
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import Json
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.agent.tools.protocol import Tool
    from atomic.models.protocol import Model

F = TypeVar("F", bound=Callable[..., Any])

SESSION_EVENTS = (
    "session_start",
    "agent_start",
    "turn_start",
    "provider_headers",
    "tool_call",
    "tool_result",
    "turn_end",
    "agent_end",
    "session_shutdown",
)
_WORKFLOW_EVENTS = ("workflow_lifecycle", "workflow_heartbeat", "workflow_stage_completed")
_ANY_WORKFLOW_EVENT = "workflow"
_KNOWN_EVENTS = (*SESSION_EVENTS, *_WORKFLOW_EVENTS, _ANY_WORKFLOW_EVENT)
_module_numbers = itertools.count()


class Hook(msgspec.Struct, frozen=True):
    """A function that an extension wants called on an event. `source` names the extension."""

    source: str
    event: str
    fn: Callable[..., Any]


@attrs.frozen
class Command:
    """A slash command that an extension added. `source` names the extension."""

    source: str
    description: str
    fn: Callable[..., Any]


class Extensions(msgspec.Struct, frozen=True, eq=False):
    """What all the extensions added. Where two use one name, the nearer wins."""

    tools: "dict[str, Tool]" = msgspec.field(default_factory=dict)
    commands: dict[str, Command] = msgspec.field(default_factory=dict)
    providers: "dict[str, Provider | Model]" = msgspec.field(default_factory=dict)
    hooks: list[Hook] = msgspec.field(default_factory=list)

    def hooks_on(self, event: str) -> list[Hook]:
        """Return the hooks to call for an event, nearest extension first."""
        if not self.hooks:
            return []
        # A stage's end is also a `workflow_lifecycle` event, so a hook on every workflow event already gets it.
        only_by_name = event in SESSION_EVENTS or event == "workflow_stage_completed"
        names = (event,) if only_by_name else (event, _ANY_WORKFLOW_EVENT)
        return [hook for hook in self.hooks if hook.event in names]


@attrs.frozen
class Extension:
    """What an extension's `setup` function is given, to add things with. Each decorator returns its function."""

    source: str
    _added: Extensions

    def tool(self, fn: F) -> F:
        """Offer a typed function, or a `Tool`, to every agent. Raises `InvalidInput` if it cannot be a tool."""
        tool = as_tool(fn)
        self._added.tools.setdefault(tool.spec.name, tool)
        return fn

    def command(self, name: str) -> Callable[[F], F]:
        """Return a decorator that adds the command `/name`, which calls `fn(arguments, ctx)`.

        Text that the function returns is sent as a prompt. The first line of its docstring describes the command.
        """

        def add(fn: F) -> F:
            description = (fn.__doc__ or "").strip().partition("\n")[0]
            self._added.commands.setdefault(name.removeprefix("/"), Command(self.source, description, fn))
            return fn

        return add

    def provider(self, name: str, config: Mapping[str, Json]) -> None:
        """Add a provider. `config` has the keys of a provider in `models.json`, and is checked as that file is."""

        def refuse(warning: str) -> None:
            raise InvalidConfig(warning)  # An extension is written for Atomic, so such a field is a mistake.

        data = {"providers": {name: dict(config)}}
        providers = with_file(built_in(), Path(self.source), data, project=False, warn=refuse)
        self._added.providers.setdefault(name.lower(), providers[name.lower()])

    def model(self, model: "Model") -> None:
        """Add a model that speaks a protocol of its own. Agents choose it by its `name`."""
        self._added.providers.setdefault(model.name, model)

    def on(self, event: str) -> Callable[[F], F]:
        """Return a decorator that has `fn(event, ctx)` called on an event.

        `event` names a session event or a workflow event, or is `workflow` for all workflow events. Raises
        `InvalidInput` for any other name.
        """
        if event not in _KNOWN_EVENTS:
            raise InvalidInput(f"There is no event {event!r}.{did_you_mean(event, _KNOWN_EVENTS)}")

        def add(fn: F) -> F:
            self._added.hooks.append(Hook(self.source, event, fn))
            return fn

        return add


Setup = Callable[[Extension], object]


def load_extensions(folders: Iterable[Path], inline: Sequence[Setup]) -> Extensions:
    """Run the host program's `inline` extensions, then those in the folders. Raises `InvalidConfig` if one fails."""
    added = Extensions()
    sources: list[Setup | Path] = [*inline, *_files(folders)]
    for each in sources:
        source = _name_of(each)
        try:
            setup = _import(each) if isinstance(each, Path) else each
            result = setup(Extension(source, added))
            if isinstance(result, types.CoroutineType):
                result.close()
                raise InvalidInput("setup must be a plain function. Do async work in a session_start hook.")
        except (Exception, SystemExit) as error:
            raise InvalidConfig(f"The extension {source} cannot be loaded: {explain(error, source)}") from None
    return added


def _name_of(source: Setup | Path) -> str:
    if isinstance(source, Path):
        return str(source)
    return getattr(source, "__qualname__", repr(source))


def explain(error: BaseException, source: str) -> str:
    """Return the text of an extension's error, with the line of its own file that it came through."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == source]
    text = str(error) if isinstance(error, InvalidInput) else f"{type(error).__name__}: {error}"
    return f"line {lines[-1]}: {text}" if lines else text


def _files(folders: Iterable[Path]) -> Iterator[Path]:
    """Yield the file of each extension. One in a nearer folder hides those of the same name in later folders."""
    seen = set()
    for folder in folders:
        for path in sorted((folder / "extensions").glob("[!._]*")):
            file = path / "__init__.py" if path.is_dir() else path
            if file.suffix.lower() == ".py" and file.is_file() and path.stem not in seen:
                seen.add(path.stem)
                yield file


def _import(file: Path) -> Setup:
    """Run an extension's file, and return its `setup` function.

    The source is compiled each time, because cached bytecode would hide an edit made within the same second.
    """
    module = types.ModuleType(f"atomic_extension_{next(_module_numbers)}")
    module.__file__ = str(file)
    if file.name == "__init__.py":
        module.__path__ = [str(file.parent)]
        module.__package__ = module.__name__
    sys.modules[module.__name__] = module
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    setup: Setup | None = vars(module).get("setup")
    if not callable(setup):
        raise InvalidInput("it must define setup(extension).")
    return setup
