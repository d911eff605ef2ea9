"""Reads a Markdown file with front matter, as Atomic and other agents write skills, prompts and agent definitions."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from atomic.values import limits
from atomic.values.errors import InvalidInput

_PROSE_FIELD = r"(?im)^(description|argument-hint):[ \t]+([^\s\"'|>])"
"""People write these values unquoted, colons and brackets included, so they are read as blocks of text."""
_BARE_GLOB = r"(?im)^(paths:[ \t]+|[ \t]*-[ \t]+)((?:\*[*./]|\{[\w,-]*\}/)[^'\n]*)$"
"""People leave globs unquoted too, and YAML would take one for an alias or a mapping."""
_DESCRIPTIVE_FIELDS = [
    "name",
    "description",
    "argumenthint",
    "author",
    "authors",
    "category",
    "color",
    "colour",
    "compatibility",
    "displayname",
    "emoji",
    "examples",
    "homepage",
    "icon",
    "license",
    "metadata",
    "source",
    "tags",
    "title",
    "version",
]
"""These ask for no behaviour, so they need no warning."""


class MarkdownFile(msgspec.Struct, frozen=True):
    """A file's front matter and its body. Fields are asked for in lower case, without dashes or underscores."""

    path: Path
    body: str
    fields: Mapping[str, object]
    spellings: Mapping[str, str]
    """How the file writes the name of each field."""

    @classmethod
    def read(cls, path: Path) -> "MarkdownFile":
        """Read a file. Raises `InvalidInput` if it is empty, or its front matter is malformed."""
        written, body = _split(read_text(path).strip())
        if not body and not written:
            raise InvalidInput("it is empty.")
        spellings: dict[str, str] = {}
        for key in written:
            if spellings.setdefault(plain_name(key), key) != key:
                raise InvalidInput(f"it has both {spellings[plain_name(key)]} and {key}. Keep one.")
        return cls(path, body, {name: written[key] for name, key in spellings.items()}, spellings)

    @property
    def name(self) -> str:
        """The name that it gives itself, or else that of its file, or for a skill its folder."""
        default = self.path.parent.name if self.path.name.lower() == "skill.md" else self.path.stem
        return "-".join((self.text("name") or default.removesuffix(".agent")).split())

    @property
    def description(self) -> str:
        """Its description, or else its first line."""
        first_line, _, _ = self.body.partition("\n")
        return self.text("description") or first_line.lstrip("# ")[:200]

    def text(self, field: str) -> str:
        """Return a field as one line, which is empty if it is missing. Raises `InvalidInput` if it is no text."""
        value = self.fields.get(field, "")
        if not isinstance(value, str):
            raise InvalidInput(f"its {self.spellings[field]} must be text.")
        return " ".join(value.split())

    def flag(self, field: str, *, default: bool = False) -> bool:
        """Return a field that is true or false. Raises `InvalidInput` if it is neither."""
        if not self.text(field):
            return default
        return is_true(self.text(field), self.spellings[field])

    def unused_fields(self, used: Collection[str]) -> list[str]:
        """Return a warning about the fields that are not among `used`, if there are any."""
        unused = [key for name, key in self.spellings.items() if name not in used and name not in _DESCRIPTIVE_FIELDS]
        if not unused:
            return []
        return [f"These fields have no effect in Atomic: {', '.join(unused)}."]


def plain_name(name: str) -> str:
    """Return a name without what differs between `maxTurns`, `max_turns` and `max-turns`."""
    return re.sub(r"[-_\s]", "", name).lower()


def is_true(value: object, what: str) -> bool:
    """Return what a YAML boolean says. Raises `InvalidInput` for any other value."""
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InvalidInput(f"its {what} must be true or false, not {value!r}.")
    return word in ("true", "yes", "on", "1")


def read_text(path: Path) -> str:
    """Return a resource file's text. Raises `InvalidInput` if it is no file, too large or binary."""
    if not path.is_file():
        raise InvalidInput("it is not a file.")
    if path.stat().st_size > limits.RESOURCE_FILE_BYTES:
        raise InvalidInput(f"it is larger than {limits.RESOURCE_FILE_BYTES // 1024} KiB.")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InvalidInput("it is not UTF-8 text.")
    return text


def _split(text: str) -> tuple[dict[str, object], str]:
    """Return the front matter, with every value left as text, and the body."""
    if not re.match(r"---+[ \t]*\n", text):
        return {}, text
    import yaml
    from frontmatter.default_handlers import YAMLHandler

    try:
        head, body = YAMLHandler().split(text)
    except ValueError:
        raise InvalidInput("its front matter has no closing --- line.") from None
    head = re.sub(_BARE_GLOB, r"\1'\2'", head.replace("\xa0", " "))
    try:
        fields = yaml.load(re.sub(_PROSE_FIELD, r"\1: >-\n \2", head), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise InvalidInput(f"its front matter is not YAML. Quote a value that holds a colon.\n{error}") from None
    if not isinstance(fields, dict):
        raise InvalidInput("its front matter must be lines of `key: value`.")
    for key in fields:  # YAML would keep the last, and the first may be a restriction.
        if len(re.findall(rf"(?m)^{re.escape(key)}:", head)) > 1:
            raise InvalidInput(f"it has the field {key} twice. Keep one.")
    return fields, body.strip()
