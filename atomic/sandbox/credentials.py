"""Where users keep their credentials: the places that the sandbox hides, and the files whose secrets are masked."""

import functools
import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from atomic.values.secrets import remember_in_context, remember_secrets_in
from atomic.workspace.repository import Repository

_HIDDEN_PLACES = (
    # Keys, and stores of passwords.
    *(".ssh", ".gnupg/private-keys-v1.d", ".password-store", ".local/share/keyrings", ".local/share/python_keyring"),
    *(".1password", ".config/op", ".config/sops/age", ".vault-token"),
    # Git hosts.
    *(".netrc", ".git-credentials", ".config/git/credentials", ".git-credential-cache", ".cache/git/credential"),
    *(".config/gh/hosts.yml", ".config/hub", ".config/glab-cli", ".config/tea"),
    # Registries, where a login can publish.
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token"),
    *(".kaggle", ".config/kaggle", ".docker/config.json", ".config/containers/auth.json"),
    ".config/helm/registry/config.json",
    # Clouds and databases.
    *(".aws", ".azure", ".config/gcloud", ".kube", ".oci", ".config/doctl", ".config/rclone", ".s3cfg", ".boto"),
    *(".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".fly/config.yml", ".databrickscfg"),
    *(".config/.wrangler/config", ".config/netlify/config.json", ".local/share/com.vercel.cli/auth.json"),
    *(".pgpass", ".pg_service.conf", ".mylogin.cnf"),
    # Other agents.
    *(".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".local/share/opencode/auth.json"),
    *(".config/github-copilot", ".copilot/config.json", ".pi/agent/auth.json"),
)
_MASKED_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc"),
    *(".config/pip/pip.conf", ".pip/pip.conf", "Library/Application Support/pip/pip.conf", ".config/uv/uv.toml"),
    *(".config/pypoetry/auth.toml", ".condarc", ".cargo/config.toml", ".config/go/env", ".gemrc", ".bundle/config"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".nuget/NuGet/NuGet.Config", ".config/composer/auth.json"),
    *(".terraformrc", ".my.cnf", ".gitconfig", ".config/git/config"),
    *(".profile", ".bashrc", ".bash_profile", ".zshrc", ".zshenv", ".zprofile"),
)
"""Installs, git and shells cannot work without these, so they stay readable."""

_MOVED_BY = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
    "GNUPGHOME": ".gnupg",
    "PASSWORD_STORE_DIR": ".password-store",
    "NETRC": ".netrc",
    "GH_CONFIG_DIR": ".config/gh",
    "GLAB_CONFIG_DIR": ".config/glab-cli",
    "CARGO_HOME": ".cargo",
    "HF_HOME": ".cache/huggingface",
    "HF_TOKEN_PATH": ".cache/huggingface/token",
    "DOCKER_CONFIG": ".docker",
    "REGISTRY_AUTH_FILE": ".config/containers/auth.json",
    "AZURE_CONFIG_DIR": ".azure",
    "CLOUDSDK_CONFIG": ".config/gcloud",
    "PULUMI_HOME": ".pulumi",
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "COPILOT_HOME": ".copilot",
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "npm_config_userconfig": ".npmrc",
    "PIP_CONFIG_FILE": ".config/pip/pip.conf",
    "UV_CONFIG_FILE": ".config/uv/uv.toml",
    "GRADLE_USER_HOME": ".gradle",
    "TF_CLI_CONFIG_FILE": ".terraformrc",
    "GIT_CONFIG_GLOBAL": ".gitconfig",
}
"""Each variable, and the place in the home folder that it stands for."""

_NAMED_BY = (
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG"),
    *("AZURE_FEDERATED_TOKEN_FILE", "SOPS_AGE_KEY_FILE", "ANSIBLE_VAULT_PASSWORD_FILE", "PGPASSFILE", "PGSERVICEFILE"),
    "SSH_AUTH_SOCK",
)
"""Variables that hold the paths of credentials."""

_IN_RUNTIME_FOLDER = (
    *("containers/auth.json", "keyring", "gcr", "ssh-agent.socket", "openssh_agent", "gnupg/S.gpg-agent.ssh"),
)
_MOST_CHARACTERS_READ = 2**20
_SECRET_SETTING = (
    r"(?i)(?:_auth|authident|token|password|passwd|secret|(?:api|access)[_-]?key|^BUNDLE_(?!BUILD|GEM)\w+__\w+)[\"']?"
    r"(?:\s+value)?\s*[=:>]\s*[\"']?(?![$/~]|true\b|false\b)(?P<secret>[^\s\"'<`]+)"
)


def places_of(names: Iterable[str], variables: Mapping[str, str] = os.environ) -> list[str]:
    """Return where each of these is in the home folder, and also where a variable has moved it."""
    home = os.path.realpath(Path.home()).rstrip("/")
    moves = [(usual, variables[variable]) for variable, usual in _MOVED_BY.items() if variables.get(variable)]
    places = []
    for name in names:
        places.append(f"{home}/{name}")
        for usual, moved in moves:
            if f"{name}/".startswith(f"{usual}/"):
                places.append(os.path.expanduser(moved) + name.removeprefix(usual))
    return places


def hidden_credentials() -> list[Path]:
    """Return the files, folders and sockets that would let an agent act as the user. Most will not exist."""
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    paths = [*map(Path, places_of(_HIDDEN_PLACES)), *(runtime / name for name in _IN_RUNTIME_FOLDER)]
    for variable in _NAMED_BY:
        paths += [Path(path) for path in os.environ.get(variable, "").split(os.pathsep) if path]
    paths += map(Path, glob.glob("/tmp/ssh-*/agent.*"))
    # People turn a file off by pointing its variable at /dev/null, which every command needs.
    return [path for path in paths if str(path) != os.devnull]


def hugging_face_tokens() -> list[Path]:
    """Return the places where Hugging Face's libraries may look for their token."""
    return [*map(Path, places_of([".cache/huggingface/token"]))]


def uv_tools() -> Path:
    """Return the folder into which uv installs the user's tools."""
    return Path(os.environ.get("UV_TOOL_DIR") or places_of([".local/share/uv/tools"])[-1])


def remember_configured_secrets(cwd: Path) -> None:
    """Remember the tokens in the settings files that agents can read, so that they are masked in what they print.

    That includes the settings of the repository around `cwd`, where a remote's address may hold a token.
    """
    paths = [*places_of(_MASKED_FILES), "/etc/pip.conf"]
    if repository := Repository.around(cwd):
        paths += [f"{repository.common}/config", f"{repository.root}/.npmrc"]
    for path in filter(os.path.isfile, paths):
        try:
            with open(path, encoding="utf-8", errors="replace") as file:
                text = file.read(_MOST_CHARACTERS_READ)
        except OSError:
            continue  # Then no agent can read it either.
        _remember_settings(text)


@functools.lru_cache(maxsize=64)  # Every stage reads the same files.
def _remember_settings(text: str) -> None:
    """Remember each value in a settings file's text that looks like a secret."""
    for line in map(str.strip, text.splitlines()):
        remember_secrets_in(line)
        for found in re.finditer(_SECRET_SETTING, line):
            start, end = found.span("secret")
            remember_in_context(line[:start], found["secret"], line[end:])
