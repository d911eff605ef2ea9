"""Which of Atomic's environment variables an agent is given."""

import os
import re
from collections.abc import Collection, Iterable

import attrs

from atomic.system.sockets import STAGE_SOCKET
from atomic.values.errors import InvalidInput
from atomic.values.secrets import PROVIDER_KEY_VARIABLES, has_secret_name, hide_keys, looks_secret, remember_key

SEARCH_KEY_VARIABLES = ("BRAVE_API_KEY", "TAVILY_API_KEY")

_OWN_VARIABLES = ("ATOMIC_WORKFLOW_JOURNAL_PATH", "ATOMIC_TOKEN", STAGE_SOCKET)
"""With these an agent could answer its own gates, so none is ever given them."""

_ALWAYS_SECRET = (*PROVIDER_KEY_VARIABLES, *SEARCH_KEY_VARIABLES, "PGPASSFILE", "PGSERVICEFILE", "SSH_AUTH_SOCK")
_ESSENTIAL = ("PATH", "HOME", "PWD", "TMPDIR", "VIRTUAL_ENV")
"""These stay even if a password happens to be a part of them."""
_INSTALLERS = "PIP|PIPENV|UV|PDM|POETRY|CONDA|MAMBA|NPM_CONFIG|YARN|PNPM|BUN|COREPACK|CARGO|RUSTUP|BUNDLE"
_PROXY_OR_INDEX = (
    r"\w*_PROXY|GOPROXY|GOSUMDB|HF_ENDPOINT"
    rf"|(?:{_INSTALLERS})_.*(?:INDEX|REGISTRY|PROXY|MIRROR|FIND_LINKS|CHANNEL|PYPI|SERVER).*"
)


@attrs.frozen
class AgentEnvironment:
    """This process's environment, divided into what an agent gets and what it does not."""

    variables: dict[str, str] = attrs.field(repr=False)
    withheld: list[str]
    """The names of the secret variables that it does not get."""
    given: list[str]
    """The names of the secrets that it gets."""
    missing: list[str]
    """The names of the secrets that it was to get, and that are not set."""

    @classmethod
    def with_secrets(cls, secrets: Collection[str] = ()) -> "AgentEnvironment":
        """Withhold every variable that looks secret, except those that `secrets` names."""
        variables = {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}
        masked = hide_keys("\0".join(variables.values())).split("\0")  # One call costs much less than one for each.
        withheld = [
            name
            for (name, value), shown in zip(variables.items(), masked, strict=True)
            if name not in secrets and _is_withheld(name, value, holds_known_secret=shown != value)
        ]
        for name in withheld:
            del variables[name]
        if any(name.startswith("GIT_CONFIG_") for name in withheld):
            variables.pop("GIT_CONFIG_COUNT", None)  # Git refuses to start if one of the counted settings is missing.
        given = sorted(variables.keys() & secrets)
        for name in given:
            if not os.path.exists(variables[name]):
                remember_key(variables[name])
        return cls(variables, withheld=sorted(withheld), given=given, missing=sorted(set(secrets) - variables.keys()))

    @property
    def notice(self) -> str:
        """Return what to tell the agent about secrets, so that it can say why a command lacks a login, or ""."""
        sentences = []
        if self.withheld:
            sentences.append(
                f"These secret variables are withheld from your commands: {', '.join(self.withheld)}. If the task"
                " needs one, say so: the user can name it in the stage's secrets, or in the setting sandbox.secrets."
            )
        if self.given:
            sentences.append(f"Your commands can use these, whose values are masked: {', '.join(self.given)}.")
        if self.missing:
            sentences.append(f"These were meant for you, but the user has not set them: {', '.join(self.missing)}.")
        return " ".join(sentences)


def check_secrets(names: Iterable[str], option: str) -> None:
    """Raise `InvalidInput` unless each names a variable that an agent may be given."""
    for position, name in enumerate(names, 1):
        # The item may be a secret's value, so the error does not repeat it.
        is_a_value = name not in os.environ and name in os.environ.values()
        if is_a_value or not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise InvalidInput(
                f"{option} takes the names of environment variables, such as NPM_TOKEN, and item {position} is not"
                " one. Export the variable, and give its name alone."
            )
        if name in _OWN_VARIABLES:
            raise InvalidInput(f"{option} cannot name {name}, with which an agent could answer its own gates.")


def _is_withheld(name: str, value: str, *, holds_known_secret: bool) -> bool:
    if name in _ALWAYS_SECRET:
        return True
    if name in _ESSENTIAL:
        return False
    if not (holds_known_secret or looks_secret(name, value)):
        return False
    return not _is_needed_to_install(name, value)


def _is_needed_to_install(name: str, value: str) -> bool:
    """Return whether the variable sets a proxy or a package index, which an agent gets even with its password.

    A token that could publish a package does not count.
    """
    if re.fullmatch(r"UV_INDEX_\w+_PASSWORD", name):
        return True
    return bool(re.fullmatch(_PROXY_OR_INDEX, name.upper())) and not has_secret_name(name, value)
