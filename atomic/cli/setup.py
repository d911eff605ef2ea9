"""Commands that set Atomic up: trust, packages, settings and MCP logins."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import attrs
import click
import trio

from atomic.authoring.discovery.packages import Package, PackageEntry, packages_of, with_selected
from atomic.cli import output
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, to_json
from atomic.values.setting_keys import unknown_keys
from atomic.values.settings import Layer, Settings, agent_dir, find_project, read_config, set_trusted, write_config
from atomic.values.spelling import did_you_mean

_local = click.option("-l", "--local", is_flag=True, help="Use this project's settings, and not your own.")


@contextlib.contextmanager
def _editing(local: bool) -> Iterator[tuple[Layer, dict[str, Json]]]:
    """Yield the project's or the user's settings file with its values, and save those when the block ends."""
    import filelock

    project = find_project(Path.cwd())
    if local:
        base = project
        path = project / ".atomic/settings.json"
    else:
        base = agent_dir()
        path = base / "settings.json"
    agent_dir().mkdir(0o700, parents=True, exist_ok=True)
    with filelock.FileLock(agent_dir() / ".settings.lock"):
        values = read_config(path)
        yield Layer(str(path), base, values), values
        write_config(path, values)
    if local and not Settings.load(project).trusted:
        output.show("This project's settings count once it is trusted: atomic trust")


def _replace(layer: Layer, values: dict[str, Json], identity: str, entry: PackageEntry | None) -> None:
    """Put `entry` in a package's place, or remove the package. Other entries stay as they were written."""
    to_insert = []
    if entry:
        written = to_json(entry, compact=True)
        to_insert.append(entry.source if len(written) == 1 else written)
    kept: list[Json] = []
    for package, old in zip(packages_of(layer), values.get("packages") or (), strict=True):
        if package.identity == identity:
            kept += to_insert
            to_insert = []
        else:
            kept.append(old)
    values["packages"] = kept + to_insert


def _pick(name: str, packages: list[Package]) -> Package:
    """Return the package that is named by its source, however that is spelled, or by the last part of it."""
    identity = Package(PackageEntry(name), Path.cwd()).identity
    exact = [each for each in packages if identity == each.identity or name == each.entry.source]
    if exact:
        return exact[0]
    found = list({each.identity: each for each in packages if name == each.name}.values())
    if len(found) > 1:
        raise InvalidInput(f"Several packages are called {name!r}: {', '.join(each.identity for each in found)}.")
    if not found:
        raise InvalidInput(f"No package {name!r} is installed.{did_you_mean(name, (each.name for each in packages))}")
    return found[0]


def _installed() -> dict[str, tuple[Package, bool]]:
    """Return each package that counts here, by identity, and whether it is the project's."""
    found: dict[str, tuple[Package, bool]] = {}
    for layer in Settings.load(Path.cwd()).layers:
        for package in packages_of(layer):
            found.setdefault(package.identity, (package, layer.base != agent_dir()))
    return found


@click.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
def trust(folder: Path, revoke: bool) -> None:
    """Let a project's workflows, settings, extensions and MCP servers run with your rights."""
    project = find_project(folder)
    set_trusted(project, not revoke)
    if revoke:
        output.show(f"{project} is no longer trusted.")
    else:
        output.show(f"Trusted {project}. Atomic now loads its .atomic folder, and its files for other agents.")


@click.command()
@click.argument("source", required=False)
@_local
def install(source: str | None, local: bool) -> None:
    """Add a package: a folder, or a git URL with an optional @REF. Again, it updates the package.

    Without SOURCE, fetch the git packages that the settings name and this machine lacks.
    """
    if not source:
        missing = [package for package, _ in _installed().values() if package.git and not package.folder.exists()]
        for package in missing:
            package.fetch()
        output.show(f"Fetched {', '.join(each.name for each in missing)}." if missing else "No package is missing.")
        return
    package = Package(PackageEntry(source), Path.cwd())
    package.fetch()
    if not package.folder.is_dir():
        raise InvalidInput(f"{source} is neither a folder nor a git URL, such as https://example.com/team/flows.git.")
    files = package.workflow_files()
    with _editing(local) as (layer, values):
        if not package.git:
            source = os.path.relpath(package.folder, layer.base) if local else str(package.folder)
        old = next((each.entry for each in packages_of(layer) if each.identity == package.identity), package.entry)
        _replace(layer, values, package.identity, attrs.evolve(old, source=source, enabled=True))
    output.show(f"Installed {package.name} in {layer.source}. Workflow files: {', '.join(files) or 'none'}.")


@click.command()
@click.argument("package")
@_local
def uninstall(package: str, local: bool) -> None:
    """Remove a package from the settings. Its files stay."""
    with _editing(local) as (layer, values):
        chosen = _pick(package, packages_of(layer))
        _replace(layer, values, chosen.identity, None)
    output.show(f"Removed {chosen.name} from {layer.source}.")


@attrs.frozen
class _Resource:
    """Something that `atomic config` can turn on or off."""

    package: str
    file: str | None
    """`None` stands for the whole package."""
    enabled: bool

    def __str__(self) -> str:
        box = "[x]" if self.enabled else "[ ]"
        return f"{box}   {self.file}" if self.file else f"{box} {self.package}"


def _resources() -> list[_Resource]:
    rows = []
    for identity, (package, _) in _installed().items():
        rows.append(_Resource(identity, None, package.entry.enabled))
        if package.entry.enabled:
            rows += [_Resource(identity, *file) for file in package.workflow_files().items()]
    return rows


def _switch(name: str, file: str | None, enabled: bool) -> None:
    """Turn a package, or one of its workflow files, on or off in the settings file that names it."""
    installed = _installed()
    package = _pick(name, [each for each, _ in installed.values()])
    _, local = installed[package.identity]
    entry = attrs.evolve(package.entry, enabled=enabled)
    if file:
        files = package.workflow_files()
        found = [path for path in files if file in (path, Path(path).name, Path(path).stem)]
        if len(found) != 1:
            raise InvalidInput(f"{file!r} is not one workflow file of {package.name}.{did_you_mean(file, files)}")
        patterns = with_selected(found[0], entry.workflows, enabled)
        entry = attrs.evolve(entry, enabled=enabled or package.entry.enabled, workflows=patterns)
    with _editing(local) as (layer, values):
        _replace(layer, values, package.identity, entry)


@click.group(invoke_without_command=True)
@click.pass_context
def config(context: click.Context) -> None:
    """Turn packages and their workflows on and off, and read or change settings."""
    if context.invoked_subcommand:
        return
    if not (sys.stdin.isatty() and sys.stdout.isatty() and _resources()):
        context.invoke(list_)
        return
    while rows := _resources():
        output.show("\n".join(f"{number:>3} {row}" for number, row in enumerate(rows, 1)))
        numbers = click.IntRange(0, len(rows))
        number = click.prompt("Number to turn on or off (Enter to finish)", 0, type=numbers, show_default=False)
        if not number:
            break
        chosen = rows[number - 1]
        _switch(chosen.package, chosen.file, not chosen.enabled)


@config.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_(as_json: bool) -> None:
    """List packages and their workflow files."""
    rows = _resources()
    text = "\n".join(map(str, rows)) or "No package is installed. Add one with: atomic install FOLDER_OR_URL"
    output.result(json.dumps(to_json(rows)) if as_json else text, to_json(rows))


@config.command()
@click.argument("package")
@click.argument("file", required=False)
def enable(package: str, file: str | None) -> None:
    """Turn on a package, or one of its workflow files."""
    _switch(package, file, True)


@config.command()
@click.argument("package")
@click.argument("file", required=False)
def disable(package: str, file: str | None) -> None:
    """Turn off a package, or one of its workflow files."""
    _switch(package, file, False)


@config.command()
@click.argument("key")
def get(key: str) -> None:
    """Print the setting that counts here, as JSON. KEY may be dotted, such as sandbox.network."""
    value = Settings.load(Path.cwd()).get(key, object, None)
    if value is None:
        raise InvalidInput(f"{key} is not set.")
    output.result(json.dumps(value, indent=2, ensure_ascii=False), value)


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
@_local
def set_(key: str, value: str, local: bool) -> None:
    """Change a setting. VALUE is JSON, or else text; null removes the setting."""
    parsed = _read_value(value)
    *parents, last = key.split(".")
    with _editing(local) as (layer, values):
        earlier_mistakes = set(unknown_keys(values))
        section = values
        for parent in parents:
            if parsed is None and parent not in section:
                return
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise InvalidInput(f"{parent} is {json.dumps(section)} in {layer.source}, so it has no {last}.")
        if parsed is None:
            section.pop(last, None)
            return
        section[last] = parsed
        for mistake in unknown_keys(values):
            if mistake not in earlier_mistakes:
                raise InvalidInput(mistake)


def _read_value(text: str) -> Json:
    """Return the JSON value that was typed, or else the text itself. A broken list or object is refused."""
    if text in ("True", "False"):
        return text == "True"
    try:
        return json.loads(text, parse_constant=str)
    except ValueError as error:
        if text.lstrip().startswith(("[", "{")):
            raise InvalidInput(f"The value is not valid JSON: {error}") from None
        return text


@click.command("mcp-login")
@click.argument("server")
@click.option("--logout", is_flag=True, help="Revoke and forget the tokens.")
def mcp_login(server: str, logout: bool) -> None:
    """Log in to an MCP server of mcp.json, in the browser."""
    from atomic.agent.mcp.config import named_servers
    from atomic.agent.mcp.oauth import log_in, log_out

    [chosen] = named_servers(Settings.load(Path.cwd()), [server])
    if logout:
        trio.run(log_out, chosen)
        output.show(f"Logged out of {server}.")
    else:
        trio.run(log_in, chosen)
        output.show(f"Logged in to {server}.")
