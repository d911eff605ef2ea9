"""An agent that does just what the Agent Client Protocol and its entry in the `agents` setting say."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal

import attrs

from atomic.agent.external.launch import (
    OWN_TOOLS,
    Launch,
    check_options,
    is_trusted_folder,
    kinds_to_refuse,
    sandbox_notice,
    unsupported,
)
from atomic.agent.external.usage import TokenReports, UsageMeter
from atomic.agent.protocol import AgentOptions
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.credentials import remember_configured_secrets
from atomic.sandbox.environment import AgentEnvironment
from atomic.system.processes import Processes
from atomic.values.errors import StageFailed
from atomic.values.records import Json
from atomic.values.secrets import remember_variables
from atomic.values.settings import Settings
from atomic.values.usage import NO_USAGE, Usage
from atomic.workspace.repository import text_of
from atomic.workspace.worktree_environment import environment_in

RETRY_UPDATE = "retry"
"""The kind of update, Atomic's own, into which a vendor translates word that the model's reply begins again."""

_VARIABLE_IN_KEY_FILE = r"""(?m)(?:^\s*env_key\s*=\s*["']|\{env:)(\w+)"""


@attrs.frozen(kw_only=True)
class AgentSettings:
    """One entry of the `agents` setting. Each built-in agent has defaults for it in its own file."""

    command: list[str]
    env: dict[str, str] = attrs.Factory(dict)
    keys: list[str] = attrs.Factory(list)
    """The secret variables with which it logs in. It is given no others, unless its stage names them."""
    keys_if: dict[str, list[str]] = attrs.Factory(dict)
    """More such variables, by the variable that makes it use them."""
    key_files: list[str] = attrs.Factory(list)
    """The user's own settings files for it, which may name more such variables."""
    state: list[str] = attrs.Factory(list)
    """The folders that it writes, which the sandbox hides from other agents."""
    logins: list[str] = attrs.Factory(list)
    """More places that it reads to log in, which the sandbox hides from other agents too."""
    logins_if: dict[str, list[str]] = attrs.Factory(dict)
    """The user's credentials that it may read, by the variable that makes it use them."""
    hosts: list[str] = attrs.Factory(list)
    """The public hosts of its models, which it reaches however the network is limited."""
    host_variables: list[str] = attrs.Factory(list)
    """The variables that may hold another model server's URL. A base URL in its `key_files` counts too."""
    unsandboxed_mode: str | None = None
    """The mode in which it starts no sandbox of its own, for machines where that cannot start inside Atomic's."""
    install: str | None = None
    login: str | None = None
    mode: str | None = None
    """The session mode in which it asks before it acts."""
    restriction: Literal["refusal"] | None = None
    """With `refusal`, it is held to a stage's tools by refusing its requests for permission."""
    restricted_mode: str | None = None
    """The mode in which it does nothing but read without asking, if `mode` is not that."""
    mcp: Literal["stdio", "http"] = "stdio"
    """How it reaches the stage's tools."""
    tokens: TokenReports | None = None
    cost: bool = False
    """Whether it reports its session's cost."""
    totals_restart: bool = False
    """Whether its totals begin at zero again when it loads a session."""
    model_flag: str | None = None
    """The command-line option that takes the model, if its sessions offer no choice."""
    notices: str | None = None
    """A pattern for the messages that it writes itself, but sends as if its model had."""
    dialect: Literal["gemini"] | None = None
    """With `gemini`, it has the quirks of Gemini CLI."""
    trust: str | None = None
    """The variable that makes it trust its folder, if it takes MCP servers only in a trusted one."""
    idle_timeout: float = 900
    """The seconds of silence after which it has hung."""


@attrs.frozen
class Vendor:
    """One kind of external agent. A user's own agent is this class, and a built-in one overrides where it differs."""

    name: str
    settings: AgentSettings

    own_settings_paths: ClassVar[tuple[str, ...]] = ()
    """The files and folders of a project from which it reads its own permissions, hooks or servers."""
    user_settings: ClassVar[Mapping[str, str | None]] = {}
    """The places in its state that could make it run a program, each with the text of an empty one.

    A folder ends with a slash. With `None` in place of a text, it is a glob, and only what exists is guarded.
    """
    takes_tool_lists: ClassVar[bool] = False
    """Whether `with_tool_lists` can hold it to a stage's tools."""
    forgets_cancelled_turns: ClassVar[bool] = False
    """Whether a cancelled turn leaves its session, so that the prompt and the work must be sent again."""
    meter_class: ClassVar[type[UsageMeter]] = UsageMeter

    # Starting it.

    def program(self) -> str | None:
        """Return the path of its program, or `None` if that is not installed."""
        return shutil.which(os.path.expanduser(self.settings.command[0]), path=self.settings.env.get("PATH"))

    def missing(self) -> str:
        """Return the message that says that its program is not installed, and what to do."""
        if self.settings.install:
            fix = f"Install it with: {self.settings.install}"
        else:
            fix = f"Install it, or correct agents.{self.name}."
        return f"The agent {self.name} needs the program {self.settings.command[0]}, which was not found. {fix}"

    def login_advice(self) -> str:
        """Return the sentence that tells the user how to log in to it."""
        if self.settings.login:
            return f"Log in with: {self.settings.login}"
        return "Log in to it in its own way."

    def is_switched_on(self, variable: str) -> bool:
        """Tell whether a variable in its environment turns something on."""
        return (os.environ | self.settings.env).get(variable, "").lower() not in ("", "0", "false")

    def login_variables(self) -> list[str]:
        """Return the names of the secret variables that it needs to reach its model."""
        names = list(self.settings.keys)
        for switch, keys in self.settings.keys_if.items():
            if self.is_switched_on(switch):
                names += keys
        for written in self.settings.key_files:
            path = Path(os.path.expandvars(written)).expanduser()
            if path.is_absolute():  # It is relative if its variable is not set, and a project must not supply it.
                names += re.findall(_VARIABLE_IN_KEY_FILE, text_of(path))
        return names

    def prepare_for_sandbox(self, settings_files: Sequence[Path]) -> None:
        """Make the changes to its `user_settings` without which it does not start, since it will not be able to."""

    def launch(self, options: AgentOptions, sandbox: Sandbox, settings: Settings) -> Launch:
        """Return how to start it for a stage.

        Raises `InvalidInput` for an option that it cannot honour, and `StageFailed` if it is not installed.
        """
        check_options(options)
        self._check_tool_options(options)
        program = self.program()
        if not program:
            raise StageFailed(self.missing(), "agent_missing")
        argv = [os.path.abspath(program), *self.settings.command[1:]]
        if options.model and self.settings.model_flag:
            argv += [self.settings.model_flag, str(options.model)]

        remember_variables(os.environ)
        remember_configured_secrets(options.cwd)
        sandbox.remember_project_secrets()
        logins = [name for name in self.login_variables() if name in os.environ]
        environment = AgentEnvironment.with_secrets([*logins, *sandbox.secrets])
        variables = environment_in(options.cwd, environment.variables, keep=environment.given)
        env = {**variables, **self.settings.env, **options.env}
        if self.settings.trust and is_trusted_folder(options.cwd.resolve(), settings):
            env.setdefault(self.settings.trust, "true")
        # The notice promises no masking, because Atomic cannot mask what such an agent shows its model.
        notice = f"{sandbox_notice(sandbox)} {attrs.evolve(environment, given=[]).notice}".strip()

        launch = Launch(argv=argv, env=env, cwd=options.cwd, sandbox=sandbox, mode=self.settings.mode, notice=notice)
        if self.settings.restriction == "refusal":
            launch = self._with_refusals(launch, options)
        else:
            launch = self.with_tool_lists(launch, options)
        if sandbox.program and sandbox.program.replaces_own_sandbox:
            return attrs.evolve(launch, mode=self.settings.unsandboxed_mode)
        return launch

    def with_tool_lists(self, launch: Launch, options: AgentOptions) -> Launch:
        """Return the launch with the stage's `tools` and `excluded_tools`, wherever this agent takes them."""
        return launch

    def _with_refusals(self, launch: Launch, options: AgentOptions) -> Launch:
        refused = kinds_to_refuse(options)
        if not refused:
            return launch
        return attrs.evolve(launch, refused_kinds=refused, mode=self.settings.restricted_mode or launch.mode)

    def _check_tool_options(self, options: AgentOptions) -> None:
        if self.takes_tool_lists or self.settings.restriction:
            return
        if any(name in OWN_TOOLS for name in options.excluded_tools):
            raise unsupported(options, "cannot be held to excluded_tools.")
        if options.tools is not None:
            raise unsupported(options, "cannot be held to a list of tools.")

    # What it is sent, and what it sends.

    def prompt_text(self, text: str) -> str:
        """Return a prompt's text in the form in which it can safely be sent."""
        return text

    def translate_update(self, update: dict[str, Json]) -> dict[str, Json]:
        """Return one of its session's updates as the protocol would have it. An empty one is ignored."""
        return update

    def translate_call(self, call: dict[str, Json]) -> dict[str, Json]:
        """Return the tool call in a request for permission as the protocol would have it."""
        return call

    def kind_of_notice(self, text: str) -> Literal["error", "retry", "notice"] | None:
        """Return what kind of notice a message is, or `None` if its model wrote it."""
        if not self.settings.notices or not re.match(self.settings.notices, text):
            return None
        if text.rstrip().endswith("Retrying..."):
            return "retry"
        if text.startswith("Error"):
            return "error"
        return "notice"

    # What it spends.

    @property
    def reports_tokens(self) -> bool:
        """Whether it can be held to a budget of tokens."""
        return self.settings.tokens is not None

    def meter(self, charged: Usage = NO_USAGE, reported_costs: Sequence[float] = ()) -> UsageMeter:
        """Return the meter of a session. For a loaded one, give what was charged for it and the costs it reported."""
        if self.settings.totals_restart:
            return self.meter_class(self.settings.tokens, earlier_costs=reported_costs)
        return self.meter_class(self.settings.tokens, charged=charged)

    async def fetch_totals(self, processes: Processes, launch: Launch, session_id: str) -> Usage:
        """Return what a session has spent, if this agent must be asked for that outside the protocol."""
        return NO_USAGE
