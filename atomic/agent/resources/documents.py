"""Markdown files with front matter: skills, prompt templates and agent definitions."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean

_SKILL_DEPTH = 4
_WORD = re.compile(r"""\"([^"]*)"|'([^']*)'|(\S+)""")
_PLACEHOLDER = re.compile(r"\$(?:([1-9])(?![.,]?\d)|@|ARGUMENTS\b)")
"""A sum of money, such as $1.50 or $20, is no placeholder."""
_PROSE_FIELD = r"(?im)^(description|argument-hint):[ \t]+([^\s\"'|>])"
"""People write these values unquoted, colons and brackets included, so they are read as blocks of text."""


@attrs.frozen
class Document:
    """A skill, a prompt template or the definition of a subagent."""

    name: str
    description: str
    body: str
    path: Path
    tools: tuple[str, ...] | None = None
    """For an agent's definition: the only tools that it may have."""
    model: str | None = None
    """For an agent's definition: its model, in place of its parent's."""
    listed: bool = True
    """Whether the model is told of this skill."""
    needs: str | None = None
    """A tool. An agent that has it is told of this skill, even if the skill is not `listed`."""

    def as_skill(self) -> str:
        """Return the text that puts this skill into a prompt."""
        return f'<skill name="{self.name}" folder="{self.path.parent}">\n{self.body}\n</skill>'

    def filled(self, arguments: str) -> str:
        """Return the template with `$1`, `$2`, `$@` and `$ARGUMENTS` replaced. If it has none, the arguments follow."""
        words = ["".join(alternatives) for alternatives in _WORD.findall(arguments)]

        def fill(placeholder: re.Match[str]) -> str:
            if placeholder[1] is None:
                return arguments
            position = int(placeholder[1]) - 1
            return words[position] if position < len(words) else ""

        text, replaced = _PLACEHOLDER.subn(fill, self.body)
        if replaced:
            return text
        return f"{text}\n\n{arguments}".strip()


@attrs.frozen
class Documents:
    """All the documents of a runtime, each kind by name."""

    skills: Mapping[str, Document]
    prompts: Mapping[str, Document]
    agents: Mapping[str, Document]

    def skill(self, name: str) -> Document:
        """Return the skill with this name. Raises `InvalidInput` if there is none."""
        if name not in self.skills:
            raise InvalidInput(f"There is no skill {name!r}.{did_you_mean(name, self.skills)}")
        return self.skills[name]

    def expand(self, text: str) -> str:
        """Return the prompt that a text with a leading slash stands for, or the text if it names no template."""
        name, arguments = split_command(text)
        if name.startswith("skill:"):
            return f"{self.skill(name.removeprefix('skill:')).as_skill()}\n\n{arguments}".strip()
        return self.prompts[name].filled(arguments) if name in self.prompts else text


def split_command(text: str) -> tuple[str, str]:
    """Return the name and the rest of a text such as `/name the rest`."""
    name, *rest = text.split(maxsplit=1)
    return name[1:], "".join(rest).strip()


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


def authoring_guide() -> Document:
    """Return the built-in skill on writing workflows. Its file has no front matter, which would load YAML."""
    path = Path(__file__).with_name("write-workflow.md")
    description = "How to write, dry-run and launch an Atomic workflow. Read it before you write or edit one."
    return Document(path.stem, description, read_text(path).strip(), path, listed=False, needs="workflow")


def find_documents(
    folders: Sequence[Path], is_on: Callable[[str], bool], diagnose: Callable[[str, str], None]
) -> Documents:
    """Read the documents in these folders, of which the first wins a name.

    `is_on` tells whether a key of the `builtins` setting is on. A file that cannot be used is reported to `diagnose`.
    """

    def collect(builtin: str, subfolder: str, files_in: Callable[[Path], Iterator[Path]]) -> dict[str, Document]:
        if not is_on(builtin):
            return {}
        found: dict[str, Document] = {}
        for folder in folders:
            for path in files_in(folder / subfolder):
                try:
                    document = _parse(path)
                    found.setdefault(document.name, document)
                except (InvalidInput, OSError) as error:
                    diagnose(str(path), f"{path} was left out: {error}")
        return dict(sorted(found.items()))

    skills = collect("skills", "skills", _skill_files)
    if is_on("skills") and is_on("workflows"):
        guide = authoring_guide()
        skills.setdefault(guide.name, guide)
    return Documents(
        skills=skills,
        prompts=collect("prompts", "prompts", _markdown_files),
        agents=collect("subagents", "agents", _markdown_files),
    )


def _children(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*")) if os.path.isdir(folder) else []


def _markdown_files(folder: Path) -> Iterator[Path]:
    return (path for path in _children(folder) if path.suffix.lower() == ".md")


def _skill_files(folder: Path, depth: int = _SKILL_DEPTH) -> Iterator[Path]:
    children = _children(folder)
    own = [path for path in children if path.name.lower() == "skill.md"]
    if own:
        yield own[0]
    elif depth:
        for child in children:
            yield from _skill_files(child, depth - 1)


def _parse(path: Path) -> Document:
    fields, body = _split(read_text(path).strip())
    if not body and not fields:
        raise InvalidInput("it is empty.")

    def text(key: str) -> str:
        value = fields.get(key, "")
        if not isinstance(value, str):
            raise InvalidInput(f"its {key} must be text.")
        return " ".join(value.split())

    tools = _tool_names(fields.get("tools", ""))
    default_name = path.parent.name if path.name.lower() == "skill.md" else path.stem
    name = text("name") or default_name
    first_line, _, _ = body.partition("\n")
    return Document(
        name="-".join(name.split()),
        description=text("description") or first_line.lstrip("# ")[:200],
        body=body,
        path=path,
        tools=tools,
        model=None if text("model") in ("", "inherit") else text("model"),
        listed=text("disable-model-invocation").lower() not in ("true", "yes"),
    )


def _tool_names(written: object) -> tuple[str, ...] | None:
    """Return the names in a `tools` field, which is a list or a line of text. An empty line sets no limit."""
    if isinstance(written, str):
        return tuple(re.findall(r"[^\s,;]+", written)) or None
    if isinstance(written, list) and all(isinstance(name, str) for name in written):
        return tuple(written)
    raise InvalidInput("its tools must be a list of names.")


def _split(text: str) -> tuple[dict[str, object], str]:
    """Return the front matter, with lower-case keys and every value left as text, and the body."""
    if not re.match(r"---+[ \t]*\n", text):
        return {}, text
    from frontmatter.default_handlers import YAMLHandler, yaml  # type: ignore[attr-defined]

    try:
        head, body = YAMLHandler().split(text)
    except ValueError:
        raise InvalidInput("its front matter has no closing --- line.") from None
    try:
        fields = yaml.load(re.sub(_PROSE_FIELD, r"\1: >-\n \2", head.replace("\xa0", " ")), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise InvalidInput(f"its front matter is not YAML. Quote a value that holds a colon.\n{error}") from None
    if not isinstance(fields, dict):
        raise InvalidInput("its front matter must be lines of `key: value`.")
    return {key.lower(): value for key, value in fields.items()}, body.strip()
