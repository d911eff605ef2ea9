"""The names that stand for a package ecosystem's hosts in an allow-list, with the mirrors that the user configured."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from atomic.sandbox.credentials import places_of

_COMMENT = r"(?m)^[ \t]*[#;].*$|<!--[\s\S]*?-->"
_URL = r"https?://[^\s\"'<>,|]+"
_MIRROR_SETTING = (
    r"(?i)(?<![\w-])(?:(?:extra[-_])?index[-_]url|find[-_]links|index|registry|npmRegistryServer|url|GOPROXY)"
    rf"[\"']?[ \t]*[=:> ](?P<urls>(?:[\s\[\"',|]*(?:sparse\+)?{_URL})+)"
)
"""The settings that name a mirror. A proxy's address must not match, since through it every host could be reached."""


class Preset(msgspec.Struct, frozen=True, kw_only=True):
    """A preset is the public hosts of an ecosystem, and the places where a user names a mirror of them."""

    hosts: Sequence[str]
    variables: str
    """A pattern for the names of the environment variables that hold mirrors."""
    home_files: Sequence[str] = ()
    system_files: Sequence[str] = ()

    def mirrors(self) -> list[str]:
        """Return the URLs of the user's mirrors. A project's files do not count, since its agent can write them."""
        values = [value for name, value in os.environ.items() if re.fullmatch(self.variables, name, re.IGNORECASE)]
        for path in filter(os.path.isfile, [*places_of(self.home_files), *self.system_files]):
            if os.access(path, os.R_OK):
                text = re.sub(_COMMENT, "", Path(path).read_text("utf-8-sig", errors="replace"))
                values += [found["urls"] for found in re.finditer(_MIRROR_SETTING, text)]
        return [url for value in values for url in re.findall(_URL, value)]


PRESETS = {
    "python": Preset(
        hosts=["pypi.org", "files.pythonhosted.org"],
        variables=r"(PIP|UV)_((EXTRA_)?INDEX_URL|FIND_LINKS)|UV_(DEFAULT_)?INDEX|PDM_PYPI_URL|PIPENV_PYPI_MIRROR",
        home_files=[".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"],
        system_files=["/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml"],
    ),
    "node": Preset(
        hosts=["registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com", "nodejs.org"],
        variables=r"(NPM_CONFIG|BUN_CONFIG|YARN|COREPACK_NPM)_REGISTRY|YARN_NPM_REGISTRY_SERVER",
        home_files=[".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc"],
        system_files=["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"],
    ),
    "rust": Preset(
        hosts=["crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org"],
        variables=r"CARGO_REGISTRIES_\w+_INDEX|RUSTUP_DIST_SERVER",
        home_files=[".cargo/config.toml", ".cargo/config"],
    ),
    "go": Preset(hosts=["proxy.golang.org", "sum.golang.org"], variables="GOPROXY", home_files=[".config/go/env"]),
    "java": Preset(
        hosts=[
            *("repo.maven.apache.org", "repo1.maven.org", "maven.google.com"),
            *("plugins.gradle.org", "plugins-artifacts.gradle.org", "services.gradle.org"),
        ],
        variables="MVNW_REPOURL",
        home_files=[".m2/settings.xml"],
    ),
    "github": Preset(
        hosts=["github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"],
        variables="GITHUB_(SERVER|API)_URL",
    ),
}
