"""The Linux sandbox where bubblewrap cannot run: a program that restricts itself, then becomes the command.

Its arguments are `online` or `offline`, the mounts, `--`, the grants, `--` and the command. A mount is `read` or
`write`, a source and a target, and a grant is `read` or `write` and a path.
It is run by path, and imports nothing of Atomic, so that it starts fast.
"""

import ctypes
import os
import signal
import struct
import sys

OLDEST = 4
"""The first version of Landlock that can refuse TCP."""
GUARDS_SOCKETS = 9
"""The first version that can refuse a connection to a Unix socket by its path."""
_SCOPES_SIGNALS = 6
"""The first version that can keep a command from signalling processes outside its sandbox."""

# The numbers of system calls.
_MOUNT_SETATTR = 442
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446

# Constants from the kernel's headers, under their names there.
_AT_FDCWD = -100
_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MOUNT_ATTR_RDONLY = 1
_PR_SET_NO_NEW_PRIVS = 38
_LINUX_CAPABILITY_VERSION_3 = 0x20080522
_LANDLOCK_CREATE_RULESET_VERSION = 1
_LANDLOCK_RULE_PATH_BENEATH = 1

# Landlock's rights over files.
_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_FOLDER = 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE = 1 << 14
_CONNECT = 1 << 16
_RIGHTS_IN_OLDEST = (1 << 15) - 1
_RIGHTS_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT

_BIND_AND_CONNECT_TCP = 0b11
_SCOPE_SIGNALS = 0b10


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    """Make a system call and return its result, or raise `OSError`."""
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in (number, *arguments))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def version() -> int:
    """Return the kernel's version of Landlock, or 0 if it has none."""
    try:
        return _syscall(_CREATE_RULESET, None, 0, _LANDLOCK_CREATE_RULESET_VERSION)
    except OSError:
        return 0


def mount(mounts: list[tuple[str, str, str]]) -> None:
    """Enter a new mount namespace, and make these mounts in it. Landlock later keeps the command from undoing them."""
    libc = ctypes.CDLL(None, use_errno=True)
    user = os.geteuid()
    group = os.getegid()
    cwd = os.getcwd()
    if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "Cannot make a user namespace.")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    sources = {}
    for _, source, target in mounts:  # All are opened first, since one mount may cover the source of the next.
        try:
            sources[target] = os.open(source, os.O_PATH)
        except FileNotFoundError:
            continue
    for target, opened in sources.items():
        if not os.path.lexists(target):  # It is inside a folder that stands in for another.
            _make_mount_point(target, is_folder=os.path.isdir(opened))
        flags = ctypes.c_ulong(_MS_BIND | _MS_REC)
        failed = libc.mount(b"/proc/self/fd/%d" % opened, os.fsencode(target), None, flags, None)
        if failed and os.path.exists(target):  # Another stage's worktree may have just been removed.
            raise OSError(ctypes.get_errno(), f"Cannot mount on {target}.")
    # This comes last, since a new mount inherits the read-only flag from the one that it is made in.
    read_only = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    for access, _, target in mounts:
        if access == "read" and os.path.exists(target):
            _syscall(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(target), 0, read_only, len(read_only))
    os.chdir(cwd)  # It was still in the mount underneath.


def _make_mount_point(path: str, *, is_folder: bool) -> None:
    try:
        if is_folder:
            os.mkdir(path)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))
    except (FileExistsError, FileNotFoundError):
        pass


def restrict(online: bool, grants: list[tuple[str, str]]) -> None:
    """Limit this process and its children to the granted paths, and cut off TCP unless it is `online`."""
    abi = version()
    handled = _RIGHTS_IN_OLDEST
    if abi >= GUARDS_SOCKETS:
        handled |= _CONNECT
    refused_network = 0 if online else _BIND_AND_CONNECT_TCP
    scopes = _SCOPE_SIGNALS if abi >= _SCOPES_SIGNALS else 0
    attributes = struct.pack("QQQ", handled, refused_network, scopes)
    ruleset = _syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    rights = {"list": _READ_FOLDER, "read": _EXECUTE | _READ_FILE | _CONNECT, "write": ~_MAKE_DEVICES}
    for access, path in [("list", "/"), *grants]:
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        allowed = rights[access] & handled
        if not os.path.isdir(place):
            allowed &= _RIGHTS_OF_A_FILE
        _syscall(_ADD_RULE, ruleset, _LANDLOCK_RULE_PATH_BENEATH, struct.pack("=Qi", allowed, place), 0)
        os.close(place)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # With its capabilities, root could read Atomic's keys.
    if libc.capset(struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0), bytes(24)):
        raise OSError("Cannot drop capabilities.")
    _syscall(_RESTRICT_SELF, ruleset, 0)


def main(arguments: list[str]) -> None:
    """Restrict this process as the arguments say, and replace it with the command."""
    end_of_mounts = arguments.index("--")
    end_of_grants = arguments.index("--", end_of_mounts + 1)
    mounts = arguments[1:end_of_mounts]
    grants = arguments[end_of_mounts + 1 : end_of_grants]
    command = arguments[end_of_grants + 1 :]
    if mounts:
        mount(list(zip(mounts[::3], mounts[1::3], mounts[2::3], strict=True)))
    restrict(arguments[0] == "online", list(zip(grants[::2], grants[1::2], strict=True)))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(sys.argv[1:])
