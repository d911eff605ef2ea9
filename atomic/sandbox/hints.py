"""Tells an agent that the sandbox is why its command failed, and what the user can allow.

The kernel gives a confined command an ordinary error, and tells Atomic nothing. So the only sign is what the command
prints, which is checked against the policy wherever it names a path.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from atomic.sandbox.policy import Policy, real

_READ_ONLY = r"(?i)read-only file ?system|\bEROFS\b"
_DENIED = (
    r"(?i)permission denied|operation not permitted|resource busy|\b(EACCES|EPERM|EBUSY)\b|AccessDenied"
    r"|not writable|could not create|could not write|unable to open database"
)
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


def hints_for(output: str, policy: Policy, *, failed: bool, has_listed_hosts: bool) -> str:
    """Return a note for each limit of the sandbox that the end of a command's output shows it to have met."""
    notes: list[str] = []
    # A pipe hides a failure, and git goes on after one, so the clearest sign counts whatever the exit status is.
    if re.search(_READ_ONLY, output) or (failed and re.search(_DENIED, output)):
        notes += _about_paths(output, policy)
    if failed:
        notes += _about_other_limits(output, policy, has_listed_hosts)
    return "".join(f"[{note}]\n" for note in dict.fromkeys(notes))


def _about_paths(output: str, policy: Policy) -> Iterator[str]:
    for path in _paths_near_errors(output, policy.cwd):
        place, access = policy.rule_for(path)
        if access == "none":
            yield f"The sandbox hides {place}. If that is a credential, the user can allow it in sandbox.readable."
        elif access == "read" and place in policy.guarded:
            yield (
                f"The sandbox keeps {place} read-only, because it decides what runs with the user's rights. No setting"
                " allows writing there. Go on without that, or ask the user to make the change."
            )
        elif access == "read" and not path.is_relative_to("/dev"):
            folder = next(each for each in (path, *path.parents) if each.is_dir())
            yield f"The sandbox keeps {folder} read-only. The user can allow writing there in sandbox.writable."
        else:
            continue
        return
    if re.search(_READ_ONLY, output):
        yield (
            f"The sandbox allows writing only in {policy.cwd}, temporary folders and package caches. "
            f"The user can allow more in the setting sandbox.writable."
        )


def _paths_near_errors(output: str, cwd: Path) -> list[Path]:
    """Return the real paths that the lines with an error name. Some programs name the path a few lines before."""
    lines = output.splitlines()
    errors = [number for number, line in enumerate(lines) if re.search(f"{_READ_ONLY}|{_DENIED[4:]}", line)]
    written: list[str] = []
    for distance in range(4):
        for number in errors:
            line = lines[max(number - distance, 0)].replace("\0", " ")
            # A shell starts its message with its own path, and the path that it could not use comes last.
            written += reversed(re.findall(_PATH, re.sub(r"^/\S+: (line \d+|\d+):", "", line)))
    return [real(cwd / os.path.expanduser(path.rstrip(".")[:1000])) for path in written[:_MOST_PATHS]]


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
