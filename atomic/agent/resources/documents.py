"""Markdown files with front matter: skills, prompt templates and agent definitions."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from atomic.agent.services import Services
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean

_SKILL_DEPTH = 4
_PROSE = r"(?im)^(description|argument-hint):[ \t]+([^\s\"'|>])"
"""People write these values unquoted, colons and brackets included, so they are read as blocks of text."""


@attrs.frozen
class Document:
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
        return f'<skill name="{self.name}" folder="{self.path.parent}">\n{self.body}\n</skill>'

    def filled(self, arguments: str) -> str:
        """The template, with `$1`, `$2`, `$@` and `$ARGUMENTS` replaced. If it has none, the arguments follow it."""
        words = [next(filter(None, word), "") for word in re.findall(r"""\"([^"]*)"|'([^']*)'|(\S+)""", arguments)]

        def fill(match: re.Match[str]) -> str:
            return "".join(words[int(match[1]) - 1 : int(match[1])]) if match[1] else arguments

        text, places = re.subn(r"\$(?:([1-9])(?![.,]?\d)|@|ARGUMENTS\b)", fill, self.body)
        return text if places else f"{text}\n\n{arguments}".strip()


@attrs.frozen
class Documents:
    skills: Mapping[str, Document]
    prompts: Mapping[str, Document]
    agents: Mapping[str, Document]

    def skill(self, name: str) -> Document:
        if name not in self.skills:
            raise InvalidInput(f"There is no skill {name!r}.{did_you_mean(name, self.skills)}")
        return self.skills[name]

    def expand(self, text: str) -> str:
        name, arguments = split_command(text)
        if name.startswith("skill:"):
            return f"{self.skill(name.removeprefix('skill:')).as_skill()}\n\n{arguments}".strip()
        return self.prompts[name].filled(arguments) if name in self.prompts else text


def split_command(text: str) -> tuple[str, str]:
    """`/name the rest`, as the name and the rest."""
    name, *rest = text.split(maxsplit=1)
    return name[1:], "".join(rest).strip()


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InvalidInput("it is not a file.")
    if path.stat().st_size > limits.RESOURCE_FILE_BYTES:
        raise InvalidInput(f"it is larger than {limits.RESOURCE_FILE_BYTES // 1024} KiB.")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InvalidInput("it is not UTF-8 text.")
    return text


def authoring_guide() -> Document:
    """It has no front matter, so that an agent starts without the YAML parser."""
    path = Path(__file__).with_name("write-workflow.md")
    description = "How to write, dry-run and launch an Atomic workflow. Read it before you write or edit one."
    return Document(path.stem, description, read_text(path).strip(), path, listed=False, needs="workflow")


def find_documents(folders: Sequence[Path], services: Services) -> Documents:
    def collect(builtin: str, kind: str, files: Callable[[Path], Iterator[Path]]) -> dict[str, Document]:
        found: dict[str, Document] = {}
        for folder in folders if services.has(builtin) else ():
            for path in files(folder / kind):
                try:
                    document = _parse(path)
                    found.setdefault(document.name, document)
                except (InvalidInput, OSError) as error:
                    services.diagnose(str(path), f"{path} was left out: {error}")
        return dict(sorted(found.items()))

    skills = collect("skills", "skills", _skill_files)
    if services.has("skills") and services.has("workflows"):
        guide = authoring_guide()
        skills.setdefault(guide.name, guide)
    return Documents(
        skills,
        collect("prompts", "prompts", _markdown_files),
        collect("subagents", "agents", _markdown_files),
    )


def _children(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*")) if os.path.isdir(folder) else []


def _markdown_files(folder: Path) -> Iterator[Path]:
    return (path for path in _children(folder) if path.suffix.lower() == ".md")


def _skill_files(folder: Path, depth: int = _SKILL_DEPTH) -> Iterator[Path]:
    children = _children(folder)
    if own := [path for path in children if path.name.lower() == "skill.md"]:
        yield own[0]
    elif depth:
        for child in children:
            yield from _skill_files(child, depth - 1)


def _parse(path: Path) -> Document:
    fields, body = _split(read_text(path).strip())
    if not body and not fields:
        raise InvalidInput("it is empty.")

    def text(key: str) -> str:
        if not isinstance(value := fields.get(key, ""), str):
            raise InvalidInput(f"its {key} must be text.")
        return " ".join(value.split())

    tools = fields.get("tools", "")
    if isinstance(tools, str):
        tools = re.findall(r"[^\s,;]+", tools) or None
    if tools is not None and not (isinstance(tools, list) and all(isinstance(name, str) for name in tools)):
        raise InvalidInput("its tools must be a list of names.")
    name = text("name") or (path.parent.name if path.name.lower() == "skill.md" else path.stem)
    return Document(
        "-".join(name.split()),
        text("description") or body.partition("\n")[0].lstrip("# ")[:200],
        body,
        path,
        tools=None if tools is None else tuple(tools),
        model=None if text("model") in ("", "inherit") else text("model"),
        listed=text("disable-model-invocation").lower() not in ("true", "yes"),
    )


def _split(text: str) -> tuple[dict[str, object], str]:
    """The front matter, with lower-case keys and every value left as text, and the body."""
    if not re.match(r"---+[ \t]*\n", text):
        return {}, text
    from frontmatter.default_handlers import YAMLHandler, yaml  # type: ignore[attr-defined]

    try:
        head, body = YAMLHandler().split(text)
    except ValueError:
        raise InvalidInput("its front matter has no closing --- line.") from None
    try:
        fields = yaml.load(re.sub(_PROSE, r"\1: >-\n \2", head.replace("\xa0", " ")), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise InvalidInput(f"its front matter is not YAML. Quote a value that holds a colon.\n{error}") from None
    if not isinstance(fields, dict):
        raise InvalidInput("its front matter must be lines of `key: value`.")
    return {key.lower(): value for key, value in fields.items()}, body.strip()
