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

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_MOUNT_ATTRIBUTES, _HERE = 442, -100
_NEW_USERS_AND_MOUNTS, _BIND_TREE = 0x10020000, 0x5000
_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_VERSION = 0x20080522
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE, _CONNECT = (1 << bit for bit in (0, 1, 2, 3, 14, 16))
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TCP, _SIGNALS = 0b11, 0b10


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in (number, *arguments))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def version() -> int:
    try:
        return _call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def mount(mounts: list[tuple[str, str, str]]) -> None:
    """In a namespace of its own. Landlock then keeps the command from undoing them."""
    libc, user, group, cwd = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid(), os.getcwd()
    if libc.unshare(_NEW_USERS_AND_MOUNTS):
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
        failed = libc.mount(b"/proc/self/fd/%d" % opened, os.fsencode(target), None, ctypes.c_ulong(_BIND_TREE), None)
        if failed and os.path.exists(target):  # Another stage's worktree may have just been removed.
            raise OSError(ctypes.get_errno(), f"Cannot mount on {target}.")
    for access, _, target in mounts:  # Last, since a mount takes this from the one that it is made in.
        if access == "read" and os.path.exists(target):
            _call(_SET_MOUNT_ATTRIBUTES, _HERE, os.fsencode(target), 0, struct.pack("4Q", 1, 0, 0, 0), 32)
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
    abi = version()
    handled = (1 << 15) - 1 | (_CONNECT if abi >= GUARDS_SOCKETS else 0)
    attributes = struct.pack("QQQ", handled, 0 if online else _TCP, _SIGNALS if abi >= 6 else 0)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    rights = {"list": _READ_FOLDER, "read": _EXECUTE | _READ_FILE | _CONNECT, "write": ~_MAKE_DEVICES}
    for access, path in [("list", "/"), *grants]:
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        possible = handled if os.path.isdir(place) else _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT
        _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights[access] & handled & possible, place), 0)
        os.close(place)
    libc = ctypes.CDLL(None)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if libc.capset(struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24)):  # With them, root can read Atomic's keys.
        raise OSError("Cannot drop capabilities.")
    _call(_RESTRICT_SELF, ruleset, 0)


def main(arguments: list[str]) -> None:
    middle = arguments.index("--")
    end = arguments.index("--", middle + 1)
    mounts, grants = arguments[1:middle], arguments[middle + 1 : end]
    if mounts:
        mount(list(zip(mounts[::3], mounts[1::3], mounts[2::3], strict=True)))
    restrict(arguments[0] == "online", list(zip(grants[::2], grants[1::2], strict=True)))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(arguments[end + 1], arguments[end + 1 :])
    except OSError as error:
        sys.exit(f"Cannot run {arguments[end + 1]}: {error.strerror}")


if __name__ == "__main__":
    main(sys.argv[1:])
