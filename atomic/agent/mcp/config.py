"""Which MCP servers there are: `mcp.json`, and a stage's own definitions."""

import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import attrs

from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import Json, camel, from_json
from atomic.values.secrets import remember_key, remember_secrets_in, remember_variables
from atomic.values.settings import Settings, agent_dir, read_config
from atomic.values.spelling import did_you_mean

_NAMES_ELSEWHERE = {
    "httpUrl": "url",
    "serverUrl": "url",
    "environment": "env",
    "tools": "includeTools",
    "allowedTools": "includeTools",
    "enabledTools": "includeTools",
    "enabled_tools": "includeTools",
    "disabledTools": "excludeTools",
    "disabled_tools": "excludeTools",
}
"""What other agents call a server's fields."""
_TYPES_ELSEWHERE = {"local": "stdio", "remote": "http", "streamableHttp": "http"}
_HARMLESS_FIELDS = ("description", "//", "autoApprove", "alwaysAllow", "trust")
"""These are comments, or spare the user a question that Atomic does not ask."""


@attrs.frozen
class OAuth:
    """How to log in to a server. Each field is optional, since most authorization servers let a client register."""

    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scopes: list[str] | None = None
    redirect_uri: str | None = None
    accept_other_issuer: bool = False
    """Whether its metadata may name another issuer than its own address, as some older servers' does."""


@attrs.frozen(kw_only=True)
class Server:
    """The definition of one MCP server, which has either a `command` or a `url`."""

    name: str
    base: Path
    """Where a command runs: never a project that is not trusted, from which `python -m` or `npx` would take code."""
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str | None = None
    args: list[str] = attrs.Factory(list)
    env: dict[str, str] = attrs.Factory(dict)
    cwd: str = ""
    url: str | None = None
    headers: dict[str, str] = attrs.Factory(dict)
    oauth: OAuth = OAuth()
    timeout: float = 600
    """Seconds for one tool call."""
    startup_timeout: float = 60
    disabled: bool = False
    include_tools: list[str] | None = None
    """The only tools of the server to offer. Each name may be a glob."""
    exclude_tools: list[str] = attrs.Factory(list)

    def offers(self, tool: str) -> bool:
        """Tell whether agents may have the tool that the server knows by this name."""
        if any(fnmatchcase(tool, pattern) for pattern in self.exclude_tools):
            return False
        return self.include_tools is None or any(fnmatchcase(tool, pattern) for pattern in self.include_tools)

    def expanded(self, workspace: Path) -> "Server":
        """Return a copy that fills in `${workspaceFolder}`, and `${NAME}` or `${NAME:-default}` as a shell would."""
        values = {**os.environ, "workspaceFolder": str(workspace)}

        def variable(found: re.Match[str]) -> str:
            name, default = found.groups()
            value = values.get(name) or default
            if value is None:
                raise InvalidConfig(f"MCP server {self.name!r} needs the environment variable {name}.")
            return value

        def expand(text: str) -> str:
            return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", variable, text)

        secret = self.oauth.client_secret
        server = attrs.evolve(
            self,
            command=self.command and expand(self.command),
            args=list(map(expand, self.args)),
            env={key: expand(value) for key, value in self.env.items()},
            cwd=str(self.base / os.path.expanduser(expand(self.cwd))),
            url=self.url and expand(self.url),
            headers={key: expand(value) for key, value in self.headers.items()},
            oauth=attrs.evolve(self.oauth, client_secret=secret and expand(secret)),
        )
        # A server may repeat any of these in a result or an error.
        remember_variables(server.env | server.headers)
        remember_secrets_in(" ".join([server.url or "", *server.args]))
        remember_key(server.oauth.client_secret or "")
        return server


def _in_own_words(definition: Mapping[str, Json], what: str) -> dict[str, Json]:
    """Return a definition that may have been written for another agent, with Atomic's names for its fields."""
    own: dict[str, Json] = {}
    for key, value in definition.items():
        name = _NAMES_ELSEWHERE.get(key, key)
        if own.setdefault(name, value) != value:
            raise InvalidInput(f"{what} has two fields that mean {name}. Keep one.")
    if not from_json(own.pop("enabled", True), bool, f"{what}: enabled"):
        own["disabled"] = True
    if isinstance(own.get("type"), str):
        own["type"] = _TYPES_ELSEWHERE.get(own["type"], own["type"])
    match own.get("command"):
        case [program, *arguments] if "args" not in own:
            own |= {"command": program, "args": arguments}
    return own


def _unused_fields(definition: Mapping[str, Json]) -> list[str]:
    """Return the fields of a server's definition that have no effect."""
    known = {*map(camel, attrs.fields_dict(Server)), *_NAMES_ELSEWHERE, *_HARMLESS_FIELDS, "enabled"}
    return [key for key in definition if key not in known]


def _read_server(name: str, definition: Json, base: Path) -> Server:
    what = f"MCP server {name!r}"
    if not isinstance(definition, Mapping):
        raise InvalidInput(f"{what} must be an object, with a command or a url.")
    server = from_json({**_in_own_words(definition, what), "name": name, "base": base}, Server, what)
    if not server.disabled and bool(server.command) == bool(server.url):
        raise InvalidInput(f"{what} needs either a command or a url.")
    if server.url and not server.url.lower().startswith(("http://", "https://", "${")):
        raise InvalidInput(f"The url of {what} must start with http:// or https://.")
    if server.oauth.client_id and not server.oauth.issuer:
        raise InvalidInput(f"{what} needs oauth.issuer: the authorization server that knows its clientId.")
    return server


def configured_servers(
    settings: Settings, diagnose: Callable[[str, str], None], warn: Callable[[str, str], None] | None = None
) -> dict[str, Server]:
    """Return the user's servers, and a trusted project's in place of any with the same name.

    A bad file or entry is reported to `diagnose` and left out, and the others still count. Fields that have no effect
    are reported to `warn`, or else to `diagnose` too.
    """
    servers: dict[str, Server] = {}
    for folder in reversed(settings.folders):
        path = folder / "mcp.json"
        try:
            definitions = _read_definitions(path)
        except InvalidConfig as error:
            diagnose(str(path), str(error))
            continue
        base = folder if folder == agent_dir() else settings.project
        for name, definition in definitions.items():
            try:
                servers[name] = _read_server(name, definition, base)
            except InvalidInput as error:
                servers.pop(name, None)
                diagnose(str(path), f"{path}: {error}")
                continue
            if unused := _unused_fields(definition):
                message = f"{path}: these fields of MCP server {name!r} have no effect in Atomic: {', '.join(unused)}."
                (warn or diagnose)(str(path), message)
    return {name: server for name, server in servers.items() if not server.disabled}


def _read_definitions(path: Path) -> dict[str, Json]:
    data = read_config(path)
    if not data:
        return {}
    definitions = data.get("mcpServers", data.get("servers"))
    if definitions is None and any(_is_server(each) for each in data.values()):  # A plugin's file has no wrapper.
        definitions = {name: each for name, each in data.items() if name != "$schema"}
    if not isinstance(definitions, dict):
        raise InvalidConfig(f'{path} must have the form {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
    return definitions


def _is_server(definition: Json) -> bool:
    return isinstance(definition, dict) and not definition.keys().isdisjoint({"command", "url", "httpUrl", "serverUrl"})


def named_servers(settings: Settings, names: list[str]) -> list[Server]:
    """Return the configured servers that have these names. An unknown name raises `InvalidInput`."""
    problems: list[str] = []
    known = configured_servers(settings, lambda _source, message: problems.append(message))
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or " Add it to mcp.json; a project's counts after: atomic trust"
            raise InvalidInput("\n".join([f"There is no MCP server {name!r}.{hint}", *problems]))
    return [known[name] for name in dict.fromkeys(names)]


def select_servers(
    settings: Settings, diagnose: Callable[[str, str], None], selection: Json, cwd: Path
) -> list[Server]:
    """Return the servers that a stage's `mcp` option selects. Those that it defines itself run in `cwd`."""
    match selection:
        case None | True:
            return list(configured_servers(settings, diagnose).values())
        case False | []:
            return []
        case Mapping():
            inline = (_read_server(name, definition, cwd) for name, definition in selection.items())
            return [server for server in inline if not server.disabled]
        case [*names] if all(isinstance(name, str) for name in names):
            return named_servers(settings, names)
    raise InvalidInput(f"The mcp option is False, a list of server names or a dict of servers, and not {selection!r}.")
