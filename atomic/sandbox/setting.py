"""The setting `sandbox`, put together from the layers of settings."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs

from atomic.sandbox.allow_list import AllowList, Network, check_network
from atomic.sandbox.environment import check_secrets
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.settings import Layer, Settings, agent_dir, read_config, write_config
from atomic.values.spelling import did_you_mean

Mode: TypeAlias = bool | Literal["required"]

_PATH_KEYS = ("writable", "hidden", "readable")


@attrs.frozen(kw_only=True)
class SandboxSetting:
    """This is the `sandbox` key. Of a single value the nearest layer's counts, and the layers' lists add up."""

    mode: Mode = True
    network: Network = True
    strict: bool = True
    writable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    secrets: Sequence[str] = ()
    devices: Sequence[Path] = ()

    @classmethod
    def of(cls, settings: Settings) -> "SandboxSetting":
        """Return the setting with its paths made absolute, or raise `InvalidConfig`."""
        merged: dict[str, Any] = {}
        for layer in settings.layers:
            for key, value in _written_in(layer).items():
                if key not in merged:
                    merged[key] = value
                elif isinstance(merged[key], list) and isinstance(value, list):
                    merged[key] += value
        return cls(**merged)

    def allow_list(self, option: Network | None = None) -> AllowList | None:
        """Return the hosts that may be reached, or None if all may. A stage's `option` replaces the setting."""
        network = self.network if option is None else option
        return None if network is True else AllowList.of(network or ())


def turn_off_for_user() -> None:
    """Set `sandbox.mode` to false in the user's own settings."""
    path = agent_dir() / "settings.json"
    values = read_config(path)
    written = values.get("sandbox")
    others = written if isinstance(written, dict) else {}
    write_config(path, values | {"sandbox": others | {"mode": False}})


def _written_in(layer: Layer) -> dict[str, Any]:
    """Return the checked values of those keys that one layer sets."""
    written = layer.values.get("sandbox")
    if written is None:
        return {}
    if not isinstance(written, dict):
        return {"mode": layer.get("sandbox", Mode)}
    known = attrs.fields_dict(SandboxSetting)
    for key in written.keys() - known.keys():
        raise InvalidConfig(f"{layer.source}: sandbox has no setting {key!r}.{did_you_mean(key, known)}")
    values = {key: layer.get(f"sandbox.{key}", known[key].type) for key in written if written[key] is not None}
    try:
        check_secrets(values.get("secrets", ()), "sandbox.secrets")
        check_network(values.get("network"), "sandbox.network")
        if "devices" in values:
            values["devices"] = [device for pattern in values["devices"] for device in _devices_like(pattern)]
    except InvalidInput as error:
        raise InvalidConfig(f"{layer.source}: {error}") from None
    for key in values.keys() & _PATH_KEYS:
        values[key] = [layer.base / os.path.expanduser(path) for path in values[key]]
    return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


def _devices_like(pattern: Path) -> list[Path]:
    if not os.path.normpath(pattern).startswith("/dev/"):
        raise InvalidInput(f"sandbox.devices takes paths under /dev, such as /dev/nvidia*, and {pattern} is not one.")
    return [Path(path) for path in sorted(glob.glob(os.path.normpath(pattern)))]
