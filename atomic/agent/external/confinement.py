"""Puts an external agent's program in the sandbox, with its own login, state and model host, and no other agent's."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from atomic.agent.external.launch import kinds_to_refuse, unsupported
from atomic.agent.external.table import agent_names, vendor_for
from atomic.agent.external.vendors.base import Vendor
from atomic.agent.protocol import AgentOptions
from atomic.agent.services import Services
from atomic.sandbox import bubblewrap, confinement
from atomic.sandbox.confinement import ProgramNeeds, Sandbox
from atomic.sandbox.credentials import places_of
from atomic.sandbox.setting import SandboxSetting
from atomic.sandbox.workflow_places import workflow_places
from atomic.values.errors import InvalidInput
from atomic.values.settings import Settings
from atomic.workspace.repository import text_of

_BASE_URL_IN_FILE = r"""(?im)^[^#\n]*?base_?url["']?\s*[=:]\s*["'](https?://[^"']+)"""


def sandbox_for(vendor: Vendor, options: AgentOptions, services: Services, tools_folder: Path) -> Sandbox:
    """Return the sandbox of a stage's external agent, whose tools are served in `tools_folder`. It blocks.

    Without bubblewrap its `program` is None: the agent runs outside it, and its policy only judges requests.
    Raises `InvalidInput` if the stage then asks for what only the sandbox could give.
    """
    settings = services.settings
    mode = SandboxSetting.of(settings).mode if options.sandbox is None else options.sandbox
    network = options.network
    program = None
    if mode and confinement.mechanism() == "bubblewrap":
        replaces_own_sandbox = bool(vendor.settings.unsandboxed_mode) and not bubblewrap.can_nest()
        may_write = not replaces_own_sandbox or _may_change_files(vendor, options)
        if replaces_own_sandbox and (options.permissions in ("ask", "deny") or not may_write):
            network = False  # Its own sandbox has none, and it will not ask before it goes beyond that.
        program = _needs_of(vendor, settings, replaces_own_sandbox=replaces_own_sandbox, may_write=may_write)
    protected = [] if options.may_change_workflows else workflow_places(settings, services.packages())
    sandbox = Sandbox(
        settings,
        options.cwd,
        services.hidden,
        options.sandbox,
        network=network,
        on_refusal=options.on_refusal,
        readable=lambda: [*options.readable, tools_folder],
        secrets=options.secrets,
        protected=lambda: protected,
        program=program,
    )
    limits_network = sandbox.network is not True and bool(sandbox.mode or sandbox.network or network is not None)
    if not program and (options.sandbox or sandbox.mode == "required" or limits_network):
        raise unsupported(
            options,
            "runs in Atomic's sandbox only on Linux with bubblewrap, and with the sandbox on. Use agent='atomic', or"
            " do not ask for the sandbox or limit the network.",
        )
    return sandbox


def _may_change_files(vendor: Vendor, options: AgentOptions) -> bool:
    """Return whether an agent that asks for nothing may write. Raises `InvalidInput` if no sandbox fits its tools."""
    refused = kinds_to_refuse(options)
    has_servers = any("mcp_servers" in text_of(path) for path in _places(vendor.settings.key_files, vendor))
    if ("execute" in refused and "edit" not in refused) or ("other" in refused and has_servers):
        raise unsupported(options, "cannot be held to these tools here, where its own sandbox does not start.")
    return "execute" not in refused


def _needs_of(vendor: Vendor, settings: Settings, *, replaces_own_sandbox: bool, may_write: bool) -> ProgramNeeds:
    """Return what the program needs, and make its folders and settings files, since only what exists can be mounted."""
    variables = os.environ | vendor.settings.env
    state = _places(vendor.settings.state, vendor)
    for folder in state:
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, parents=True)
    logins = list(vendor.settings.logins)
    for switch, places in vendor.settings.logins_if.items():
        if vendor.is_switched_on(switch):
            logins += places
    own = [*state, *_places(logins, vendor)]
    key_files = _places(vendor.settings.key_files, vendor)
    urls = [variables[name] for name in vendor.settings.host_variables if name in variables]
    for text in [*map(text_of, key_files), *(variables.get(name, "") for name in vendor.settings.keys)]:
        urls += re.findall(_BASE_URL_IN_FILE, text)
    user_settings = _make_user_settings(vendor, state)
    vendor.prepare_for_sandbox(user_settings)
    return ProgramNeeds(
        writable=state,
        readable=own,
        guarded=[*key_files, *user_settings],
        hidden=[place for place in _all_agents_places(settings) if not any(map(place.is_relative_to, own))],
        hosts=vendor.settings.hosts,
        urls=urls,
        replaces_own_sandbox=replaces_own_sandbox,
        may_write=may_write,
    )


def _make_user_settings(vendor: Vendor, state: Iterable[Path]) -> list[Path]:
    """Return the user's settings inside the agent's state. A missing one is made empty, or the agent could make it."""
    found: list[Path] = []
    for written, placeholder in vendor.user_settings.items():
        [path] = _places([written], vendor)
        if not any(map(path.is_relative_to, state)):
            continue
        if placeholder is None:
            found += path.parent.glob(path.name)
            continue
        found.append(path)
        with contextlib.suppress(OSError):
            if written.endswith("/"):
                path.mkdir()
            else:
                path.touch(0o600, exist_ok=False)
                path.write_text(placeholder)
    return found


def _all_agents_places(settings: Settings) -> list[Path]:
    """Return where any agent keeps its state or login, both as usual and as the environment has moved it."""
    found = []
    for name in agent_names(settings):
        with contextlib.suppress(InvalidInput):  # A wrong entry is an error of the stages that use it.
            vendor = vendor_for(settings, name)
            written = [*vendor.settings.state, *vendor.settings.logins]
            found += [*_places(written, vendor), *_expanded(written, {})]
    return found


def _places(written: Iterable[str], vendor: Vendor) -> list[Path]:
    return _expanded(written, os.environ | vendor.settings.env)


def _expanded(written: Iterable[str], variables: Mapping[str, str]) -> list[Path]:
    """Return the absolute paths among these. One under `~` follows a variable, such as CODEX_HOME, that moves it."""
    paths = []
    for text in written:
        if text.startswith("~/"):
            paths.append(Path(places_of([text[2:].rstrip("/")], variables)[-1]))
        else:
            paths.append(Path(re.sub(r"\$(\w+)", lambda found: variables.get(found[1]) or found[0], text)))
    return [path for path in paths if path.is_absolute()]
