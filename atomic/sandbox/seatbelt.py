"""The macOS sandbox: the policy as a Seatbelt profile, in which the last matching rule decides."""

import json

from atomic.sandbox.policy import Policy
from atomic.workspace.repository import SIDECARS

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE_PROFILE = """(version 1)
(allow default)
(deny file-write* appleevent-send lsopen job-creation signal)
(allow signal (target same-sandbox))
(allow file-write* (subpath "/dev"))"""
_OFFLINE = """(deny network-outbound (remote ip "*:*"))
(allow network-outbound (remote ip "localhost:*"))"""


def probe() -> list[str]:
    """Return a command that succeeds if Seatbelt works on this machine."""
    return [_PROGRAM, "-p", _BASE_PROFILE, "/usr/bin/true"]


def prefix(policy: Policy) -> list[str]:
    """Return the words to put before a command so that it runs under the policy."""
    lines = [_BASE_PROFILE] if policy.network else [_BASE_PROFILE, _OFFLINE]
    for path, access in sorted(policy.rules.items()):
        tree = _path_filter("subpath", path)
        if access == "none":
            sidecars = " ".join(_path_filter("prefix", f"{path}{end.rstrip('*')}") for end in SIDECARS)
            lines.append(f"(deny file-read-data file-write* {tree} {sidecars})")
            lines.append(f"(deny network-outbound (remote unix-socket {tree}))")
        else:
            lines.append(f"(allow file-read-data {tree})")
            lines.append(f"(allow network-outbound (remote unix-socket {tree}))")
            decision = "allow" if access == "write" else "deny"
            lines.append(f"({decision} file-write* {tree})")
    lines += [f"(deny file-write-unlink {_path_filter('literal', folder)})" for folder in policy.pins()]
    return [_PROGRAM, "-p", "\n".join(lines)]


def _path_filter(kind: str, path: object) -> str:
    return f"({kind} {json.dumps(str(path), ensure_ascii=False)})"
