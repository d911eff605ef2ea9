"""Finds the Markdown files that an agent can be given: skills, prompt templates and agent definitions."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import attrs
import msgspec

from atomic.agent.resources.agent_definitions import AgentDefinition, definition_in
from atomic.agent.resources.front_matter import MarkdownFile, read_text
from atomic.agent.resources.templates import filled
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean

SUBFOLDERS = {"skills": ("skills",), "prompts": ("prompts", "commands"), "subagents": ("agents",)}
"""Where the documents of each kind are in a resource folder, by the kind's key in the `builtins` setting."""
_DEPTH = 4
_FIELDS = ("disablemodelinvocation", "userinvocable", "allowedtools")
"""`allowed-tools` only spares the user a question, and Atomic asks none."""


@attrs.frozen
class Document:
    """A skill or a prompt template."""

    name: str
    description: str
    body: str
    path: Path
    listed: bool = True
    """Whether the model is told of this skill."""
    is_command: bool = True
    """Whether the user is offered it after a slash."""
    needs: str | None = None
    """A tool. An agent that has it is told of this skill, even if the skill is not `listed`."""
    warnings: tuple[str, ...] = ()
    """What the file asks for, and does not get."""

    def as_skill(self) -> str:
        """Return the text that puts this skill into a prompt."""
        return f'<skill name="{self.name}" folder="{self.path.parent}">\n{self.body}\n</skill>'


D = TypeVar("D", Document, AgentDefinition)


class Documents(msgspec.Struct, frozen=True):
    """All the documents of a runtime, each kind by name."""

    skills: Mapping[str, Document]
    prompts: Mapping[str, Document]
    agents: Mapping[str, AgentDefinition]

    def skill(self, name: str) -> Document:
        """Return the skill with this name. Raises `InvalidInput` if there is none."""
        if name not in self.skills:
            raise InvalidInput(f"There is no skill {name!r}.{did_you_mean(name, self.skills)}")
        return self.skills[name]

    def expand(self, text: str, warn: Callable[[Document], None]) -> str:
        """Return the prompt that a text with a leading slash stands for, or the text if it names no template.

        `warn` is given the document that is used.
        """
        name, arguments = split_command(text)
        if name.startswith("skill:"):
            skill = self.skill(name.removeprefix("skill:"))
            warn(skill)
            if "$ARGUMENTS" in skill.body:
                return attrs.evolve(skill, body=filled(skill.body, arguments)).as_skill()
            return f"{skill.as_skill()}\n\n{arguments}".strip()
        if name not in self.prompts:
            return text
        warn(self.prompts[name])
        return filled(self.prompts[name].body, arguments)


def split_command(text: str) -> tuple[str, str]:
    """Return the name and the rest of a text such as `/name the rest`."""
    name, *rest = text.split(maxsplit=1)
    return name[1:], "".join(rest).strip()


def authoring_guide() -> Document:
    """Return the built-in skill on writing workflows. Its file has no front matter, which would load YAML."""
    path = Path(__file__).with_name("write-workflow.md")
    description = "How to write, dry-run and launch an Atomic workflow. Read it before you write or edit one."
    return Document(path.stem, description, read_text(path).strip(), path, listed=False, needs="workflow")


def shared_resource_folders(project: Path) -> list[Path]:
    """Return the folders in which a project keeps documents for other agents, if they hold any."""
    folders = [project / ".agents", project / ".claude"]
    names = [name for names in SUBFOLDERS.values() for name in names]
    return [folder for folder in folders if any(os.path.isdir(folder / name) for name in names)]


def find_documents(
    folders: Sequence[Path],
    is_on: Callable[[str], bool],
    diagnose: Callable[[str, str], None],
    check: Callable[[Path], None],
) -> Documents:
    """Read the documents in these folders, of which the first wins a name.

    `is_on` tells whether a key of the `builtins` setting is on. `check` raises `InvalidInput` for a file that may not
    be read. A file that cannot be used is reported to `diagnose`.
    """

    def collect(
        kind: str, files_in: Callable[[Path], Iterator[Path]], parse: Callable[[MarkdownFile], D]
    ) -> dict[str, D]:
        if not is_on(kind):
            return {}
        found: dict[str, D] = {}
        for path in (path for folder in folders for name in SUBFOLDERS[kind] for path in files_in(folder / name)):
            try:
                check(path)
                document = parse(MarkdownFile.read(path))
                found.setdefault(document.name, document)
            except (InvalidInput, OSError) as error:
                diagnose(str(path), f"{path} was left out: {error}")
        return dict(sorted(found.items()))

    skills = collect("skills", _skill_files, _document_in)
    if is_on("skills") and is_on("workflows"):
        guide = authoring_guide()
        skills.setdefault(guide.name, guide)
    agents = collect("subagents", _markdown_files, definition_in)
    return Documents(
        skills=skills,
        prompts=collect("prompts", _markdown_files, _document_in),
        agents={name: agent for name, agent in agents.items() if agent.enabled},
    )


def _children(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*")) if os.path.isdir(folder) else []


def _markdown_files(folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """Yield a folder's files, and then those of its subfolders. A README describes the folder, and is no document."""
    children = _children(folder)
    yield from (path for path in children if path.suffix.lower() == ".md" and path.name != "README.md")
    if depth:
        for child in children:
            yield from _markdown_files(child, depth - 1)


def _skill_files(folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    children = _children(folder)
    own = [path for path in children if path.name.lower() == "skill.md"]
    if own:
        yield own[0]
    elif depth:
        for child in children:
            yield from _skill_files(child, depth - 1)


def _document_in(file: MarkdownFile) -> Document:
    warnings = file.unused_fields(_FIELDS)
    if "!`" in file.body:
        warnings.append("Atomic does not run its !`command` lines first. The agent reads them, and may run them.")
    # Such a field restricts the agent while it uses the skill. Nothing can do that here, so only a person may start it.
    restricts = any(file.fields.get(field) for field in ("disallowedtools", "hooks"))
    if restricts:
        warnings.append("Its restrictions cannot be applied, so it is used only when you ask for it by name.")
    return Document(
        name=file.name,
        description=file.description,
        body=file.body,
        path=file.path,
        listed=not (file.flag("disablemodelinvocation") or restricts),
        is_command=file.flag("userinvocable", default=True),
        warnings=tuple(warnings),
    )
