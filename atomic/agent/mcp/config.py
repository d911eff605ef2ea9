"""Which MCP servers there are: `mcp.json`, and a stage's own definitions."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import attrs

from atomic.agent.services import Services
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import Json, from_json
from atomic.values.secrets import remember_key, remember_secrets_in, remember_variables
from atomic.values.settings import Settings, agent_dir, read_config
from atomic.values.spelling import did_you_mean


@attrs.frozen
class OAuth:
    """All optional: a client registers itself wherever the authorization server allows that."""

    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scopes: list[str] | None = None
    redirect_uri: str | None = None


@attrs.frozen(kw_only=True)
class Server:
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

    def expanded(self, workspace: Path) -> "Server":
        """With each `${NAME}` and `${NAME:-default}` replaced from the environment, and `${workspaceFolder}`."""
        values = {**os.environ, "workspaceFolder": str(workspace)}

        def variable(found: re.Match[str]) -> str:
            if (value := values.get(found[1]) or found[2]) is None:
                raise InvalidConfig(f"MCP server {self.name!r} needs the environment variable {found[1]}.")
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


def _server(name: str, definition: Json, base: Path) -> Server:
    what = f"MCP server {name!r}"
    if not isinstance(definition, Mapping):
        raise InvalidInput(f"{what} must be an object, with a command or a url.")
    server = from_json({**definition, "name": name, "base": base}, Server, what)
    if not server.disabled and bool(server.command) == bool(server.url):
        raise InvalidInput(f"{what} needs either a command or a url.")
    if server.url and not server.url.lower().startswith(("http://", "https://", "${")):
        raise InvalidInput(f"The url of {what} must start with http:// or https://.")
    if server.oauth.client_id and not server.oauth.issuer:
        raise InvalidInput(f"{what} needs oauth.issuer: the authorization server that knows its clientId.")
    return server


def configured_servers(settings: Settings, diagnose: Callable[[str, str], None]) -> dict[str, Server]:
    """The user's servers, and a trusted project's in place of any with the same name. A bad entry hides no other."""
    servers: dict[str, Server] = {}
    for path in (folder / "mcp.json" for folder in reversed(settings.folders)):
        try:
            data = read_config(path)
        except InvalidConfig as error:
            diagnose(str(path), str(error))
            continue
        if not isinstance(definitions := data.get("mcpServers", data.get("servers", data and None)), dict):
            diagnose(str(path), f'{path} must have the form {{"mcpServers": {{"NAME": {{"command": "..."}}}}}}.')
            continue
        for name, definition in definitions.items():
            try:
                servers[name] = _server(
                    name, definition, path.parent if path.parent == agent_dir() else settings.project
                )
            except InvalidInput as error:
                servers.pop(name, None)
                diagnose(str(path), f"{path}: {error}")
    return {name: server for name, server in servers.items() if not server.disabled}


def named_servers(settings: Settings, names: list[str]) -> list[Server]:
    problems: list[str] = []
    known = configured_servers(settings, lambda _source, message: problems.append(message))
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or " Add it to mcp.json; a project's counts after: atomic trust"
            raise InvalidInput("\n".join([f"There is no MCP server {name!r}.{hint}", *problems]))
    return [known[name] for name in dict.fromkeys(names)]


def select_servers(services: Services, selection: Json, cwd: Path) -> list[Server]:
    match selection:
        case None | True:
            return list(configured_servers(services.settings, services.diagnose).values())
        case False | []:
            return []
        case Mapping():
            inline = (_server(name, definition, cwd) for name, definition in selection.items())
            return [server for server in inline if not server.disabled]
        case [*names] if all(isinstance(name, str) for name in names):
            return named_servers(services.settings, names)
    raise InvalidInput(f"The mcp option is False, a list of server names or a dict of servers, and not {selection!r}.")
