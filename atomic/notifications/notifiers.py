"""The setting `notify`: who is told, and of what."""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal, TypeAlias

import attrs

from atomic.values.errors import InvalidConfig
from atomic.values.secrets import remember_key
from atomic.values.settings import Layer, Settings
from atomic.values.spelling import did_you_mean

NoticeKind: TypeAlias = Literal["question", "blocked", "failed", "completed", "cancelled"]

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


@attrs.frozen(kw_only=True)
class _Entry:
    url: str | None = None
    command: tuple[str, ...] | None = None
    on: tuple[NoticeKind, ...] = ("question", "blocked", "failed")
    answer: bool = True


@attrs.frozen(kw_only=True)
class Notifier:
    """One receiver of notices, which has either a `url` or a `command`."""

    id: str
    """The same in every process that has this entry. It does not reveal the URL."""
    name: str
    """What messages call it. It does not reveal the URL either."""
    url: str | None = attrs.field(repr=False)
    """An Apprise URL, or `$VARIABLE`."""
    command: tuple[str, ...] | None
    folder: Path
    """Where the command runs."""
    on: tuple[NoticeKind, ...]
    may_answer: bool
    """Whether its links to questions answer them without the server's token."""

    @property
    def variable(self) -> str | None:
        """The name of the variable that holds its URL, if one does."""
        found = _VARIABLE.fullmatch(self.url or "")
        return (found[1] or found[2]) if found else None

    @property
    def address(self) -> str:
        """Its URL in this process, or "" if it has none."""
        return os.environ.get(self.variable, "").strip() if self.variable else self.url or ""

    @property
    def lacks_address(self) -> bool:
        """Whether its variable is not set here, so that another process must send its notices."""
        return self.url is not None and not self.address


def configured_notifiers(settings: Settings) -> list[Notifier]:
    """Return the user's notifiers and a trusted project's. Raises `InvalidConfig`."""
    found: dict[str, Notifier] = {}
    for layer in settings.layers:
        entries = layer.get("notify", list[_Entry]) or ()
        for position, entry in enumerate(entries, 1):
            _check_keys(layer, position)
            notifier = _notifier(layer, position, entry)
            if same := found.get(notifier.id):
                notifier = attrs.evolve(same, on=(*same.on, *notifier.on))
            found[notifier.id] = notifier
            remember_key(notifier.address)  # Whoever has the URL can read the links, so agents are not given it.
    return list(found.values())


def _check_keys(layer: Layer, position: int) -> None:
    """Refuse a key that is misspelt, since it may be the one that keeps a link from answering."""
    known = attrs.fields_dict(_Entry)
    for key in layer.values["notify"][position - 1].keys() - known.keys():
        raise InvalidConfig(f"{layer.source}: item {position} of notify has no key {key!r}.{did_you_mean(key, known)}")


def _notifier(layer: Layer, position: int, entry: _Entry) -> Notifier:
    if bool(entry.url) == bool(entry.command):
        raise InvalidConfig(f'{layer.source}: item {position} of notify needs either a "url" or a "command".')
    if entry.command:
        target = entry.command[0]
    elif _VARIABLE.fullmatch(entry.url or ""):
        target = str(entry.url)
    elif scheme := re.match(r"\w{2,32}://", entry.url or ""):
        target = f"{scheme[0]}…"
    else:
        raise InvalidConfig(
            f"{layer.source}: item {position} of notify needs a url such as ntfy://TOPIC, or $VARIABLE."
        )
    return Notifier(
        id=hashlib.sha256(ascii((entry.url, entry.command, entry.answer)).encode()).hexdigest()[:16],
        name=f"notifier {position} ({target})",
        url=entry.url or None,
        command=entry.command,
        folder=layer.base,
        on=entry.on,
        may_answer=entry.answer,
    )
