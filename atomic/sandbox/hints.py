"""Tells an agent that the sandbox is why its command failed, and what the user can allow.

The kernel gives a confined command an ordinary error, and tells Atomic nothing. So the only sign is what the command
prints, which is checked against the policy wherever it names a path.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from atomic.sandbox.policy import Policy, real

_READ_ONLY = r"read-only file ?system|\bEROFS\b|write config file .*resource busy|create temporary object directory"
_DENIED = (
    r"permission denied|operation not permitted|resource busy|\b(EACCES|EPERM|EBUSY)\b|AccessDenied"
    r"|not writable|could not (create|write)|unable to open database|\b(writing|creating)\b.*no such file"
    r"|no such file or directory, mkdir"  # Node.js says this of a folder that it may not make.
)
_MISSING = r"no such file|\bENOENT\b|not found|does not exist"
"""This is how a file in a hidden folder looks."""
_NO_NETWORK = (
    r"(?i)network is unreachable|could(n't| not) (resolve|connect)|name resolution|name or service not known"
    r"|connection refused|dns error|unknown ?host|\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED)\b"
)
_NO_DEVICE = (
    r"(?i)no CUDA|CUDA.* (unavailable|not available|no device)|NVIDIA.* driver|\bNVML\b|no (HIP )?GPUs?\b"
    r"|/dev/(nvidia|dri|kfd|kvm|fuse|tty[A-Z])"
)
_NO_PRIVILEGES = r"(?i)no new privileges|sudo.* must be (owned by uid 0|setuid)|sudo\.conf is owned by"
_NO_SERVICE = r"(?i)connect to the docker (daemon|API)|docker\.sock|failed to connect to.* bus"
_NO_LOGIN = r"(?i)permission denied \(publickey|could not read Username|authentication agent|gh auth login"
_PATH = r"(?<![\w:/.~-])(?:/|~/|\.git/|\.atomic/)[^\s'\"`:,;()\[\]<>\u2018\u2019]*"
_MOST_PATHS = 40
_LONGEST_LINE = 1000
_LINES_BEFORE = 3


def hints_for(output: str, policy: Policy, *, failed: bool, has_listed_hosts: bool) -> str:
    """Return a note for each limit of the sandbox that the end of a command's output shows it to have met."""
    notes: list[str] = []
    # A pipe hides a failure, and git goes on after one, so the clearest sign counts whatever the exit status is.
    signs = f"{_READ_ONLY}|{_DENIED}" if failed else _READ_ONLY
    if note := _about_hidden_path(output, policy, failed) or _about_writing(output, policy, signs):
        notes.append(note)
    if failed:
        notes += _about_other_limits(output, policy, has_listed_hosts)
    return "".join(f"[{note}]\n" for note in notes)


def _about_hidden_path(output: str, policy: Policy, failed: bool) -> str | None:
    signs = f"{_READ_ONLY}|{_DENIED}|{_MISSING}" if failed else _READ_ONLY
    for path in _paths_near(signs, output, policy.cwd):
        place, access = policy.rule_for(path)
        if access == "none":
            return f"The sandbox hides {place}. If that is a credential, the user can list it in sandbox.readable."
    return None


def _about_writing(output: str, policy: Policy, signs: str) -> str | None:
    for path in _paths_near(signs, output, policy.cwd):
        place, access = policy.rule_for(path)
        if access == "read" and place in policy.guarded:
            note = (
                f"The sandbox keeps {place} read-only, because it decides what runs with the user's rights. The user"
                f" can make this change, or turn the sandbox off with sandbox.mode."
            )
            if place.name == "config":
                note += " With git, use -c NAME=VALUE or --no-track, and push without -u."
            return note
        # Where the user could not write either, the sandbox is not the cause.
        if access == "read" and not path.is_relative_to("/dev") and _user_may_write(path):
            return (
                f"The sandbox does not allow writing {path}. The user can list it, or a folder that holds it, in the"
                " setting sandbox.writable."
            )
    if re.search(_READ_ONLY, output, re.IGNORECASE):
        return (
            f"The sandbox allows writing only in {policy.cwd}, temporary folders and package caches. The user can list"
            " more in the setting sandbox.writable."
        )
    return None


def _user_may_write(path: Path) -> bool:
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    return os.access(nearest, os.W_OK)


def _paths_near(signs: str, output: str, cwd: Path) -> list[Path]:
    """Return the real paths that the lines with one of these signs name. Some programs name it a few lines before."""
    lines = [line[:_LONGEST_LINE].replace("\0", " ") for line in output.splitlines()]
    errors = [number for number, line in enumerate(lines) if re.search(signs, line, re.IGNORECASE)]
    written: list[str] = []
    for distance in range(_LINES_BEFORE + 1):
        for number in errors:
            # A shell starts its message with its own path, and the path that it could not use comes last.
            line = re.sub(r"^/\S+: (line \d+|\d+):", "", lines[max(number - distance, 0)])
            written += reversed(re.findall(_PATH, line))
    return [real(cwd / os.path.expanduser(path.rstrip("."))) for path in written[:_MOST_PATHS]]


def _about_other_limits(output: str, policy: Policy, has_listed_hosts: bool) -> Iterator[str]:
    if not policy.network and re.search(_NO_NETWORK, output):
        if has_listed_hosts:
            yield (
                "In the sandbox only listed hosts can be reached, by programs that use $HTTPS_PROXY. Its localhost has"
                " only your own servers and the listed ports. The user can list more in the setting sandbox.network."
            )
        else:
            yield (
                "The sandbox has no network, and each command has its own localhost. The user can list hosts in the"
                " setting sandbox.network."
            )
    if not policy.devices and re.search(_NO_DEVICE, output):
        yield 'The sandbox shows no GPU or other device. The user can list them in sandbox.devices: ["/dev/nvidia*"]'
    if re.search(_NO_PRIVILEGES, output):
        yield "Nothing in the sandbox can gain root's rights. Ask the user to run this, or to add a ctx.shell step."
    if re.search(_NO_SERVICE, output):
        yield (
            "The sandbox hides Docker, systemd and D-Bus, which could run a command outside it. "
            "The user can allow that all the same by listing the socket in sandbox.writable."
        )
    if re.search(_NO_LOGIN, output):
        yield (
            "The sandbox hides the user's logins. The user can allow one in sandbox.readable, or name SSH_AUTH_SOCK or"
            " a token's variable in sandbox.secrets."
        )
