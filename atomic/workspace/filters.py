"""Keeps git's clean and smudge filters from running what an agent wrote, when Atomic runs git outside the sandbox.

The user's config gives a filter's command, but git starts it at the top of the checkout. So `sh scripts/strip` or
`python -m nbstripout` runs a file of that checkout. These functions take what git prints for `LIST_FILTERS`, and return
settings that replace the filters.
"""

import shlex
from pathlib import Path

from atomic.workspace.repository import Repository, text_of

LIST_FILTERS = ("config", "-z", "--show-scope", "--get-regexp", r"^filter\..*\.(clean|smudge|process)$")
"""Git exits with 1 if there are none."""
MAY_RUN_FILTERS = ("add", "checkout", "diff", "merge", "reset", "restore", "stash", "status", "switch", "update-index")
"""The commands that compare or write working files, or write the index, which has git read recent files again."""


def _filters_in(listing: str) -> dict[str, tuple[str, str]]:
    """Return the scope and the command of each setting. Of several with one key the last counts, as it does for git."""
    fields = listing.split("\0")
    filters = {}
    for scope, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, command = setting.partition("\n")
        filters[key] = scope, command
    return filters


def _without_filter(key: str) -> dict[str, str]:
    return {key: "", f"{key.rpartition('.')[0]}.required": "false"}


def without_filters(listing: str) -> dict[str, str]:
    """Return the settings that turn every filter off."""
    settings: dict[str, str] = {}
    for key in _filters_in(listing):
        settings |= _without_filter(key)
    return settings


def filters_for_worktree(listing: str, worktree: Repository, *, in_submodule: bool) -> dict[str, str]:
    """Return the settings with which the filters of one of Atomic's worktrees start in the user's own checkout.

    Atomic gives a submodule no filter, so one in a submodule's own config may be an agent's, and is turned off.
    """
    settings: dict[str, str] = {}
    for key, (scope, command) in _filters_in(listing).items():
        if in_submodule and scope in ("local", "worktree"):
            settings |= _without_filter(key)
        elif command:
            folder = shlex.quote(str(users_checkout(worktree)))
            if not key.endswith(".process"):  # In the other commands, `%f` stands for the file's path.
                folder = folder.replace("%", "%%")
            settings[key] = f"cd {folder} || exit\n{command}"
    return settings


def users_checkout(worktree: Repository) -> Path:
    """Return a checkout of this worktree's repository that Atomic did not make, or else the repository's git folder."""
    if worktree.main_checkout:
        return worktree.main_checkout
    linked = (Path(text_of(pointer).strip()).parent for pointer in sorted(worktree.common.glob("worktrees/*/gitdir")))
    return next((root for root in linked if root.parent != worktree.root.parent and root.is_dir()), worktree.common)
