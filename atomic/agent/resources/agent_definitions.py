"""The definitions of subagents, as written for Atomic or for another agent."""

import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from atomic.agent.resources import tool_rules
from atomic.agent.resources.front_matter import MarkdownFile
from atomic.models.protocol import Effort
from atomic.models.providers import EFFORTS
from atomic.values.errors import InvalidInput

_TURN_FIELDS = ("maxturns", "maxsteps", "steps")
_EFFORT_FIELDS = ("effort", "thinking")
_OFF_FIELDS = ("disable", "disabled", "disablemodelinvocation")
_FIELDS = (*tool_rules.FIELDS, *_TURN_FIELDS, *_EFFORT_FIELDS, *_OFF_FIELDS, "enabled", "mode", "model", "skills")
_FAMILIES = ("opus", "sonnet", "haiku", "fable")


@attrs.frozen(kw_only=True)
class AgentDefinition:
    """What a file says about one kind of subagent."""

    name: str
    description: str
    body: str
    path: Path
    tools: tool_rules.ToolRules
    model: str | None
    """Its model, in place of its parent's. It may be another program's name for one, such as `sonnet`."""
    effort: Effort | None
    max_turns: int | None
    skills: tuple[str, ...]
    """The skills that it is given in full."""
    enabled: bool
    warnings: tuple[str, ...]
    """What the file asks for, and does not get."""


def definition_in(file: MarkdownFile) -> AgentDefinition:
    """Return the definition in a file. Raises `InvalidInput` for a field that cannot be understood."""
    rules = tool_rules.read_rules(file)
    is_off = any(map(file.flag, _OFF_FIELDS)) or not file.flag("enabled", default=True)
    return AgentDefinition(
        name=file.name,
        description=file.description,
        body=file.body,
        path=file.path,
        tools=rules,
        model=None if file.text("model").lower() in ("", "inherit", "default") else file.text("model"),
        effort=_effort(file),
        max_turns=_max_turns(file),
        skills=tuple(re.findall(r"[\w:.-]+", str(file.fields.get("skills", "")))),
        enabled=not is_off and file.text("mode") != "primary",  # OpenCode's primary agents cannot be delegated to.
        warnings=(*rules.warnings, *file.unused_fields(_FIELDS)),
    )


def _effort(file: MarkdownFile) -> Effort | None:
    for field in _EFFORT_FIELDS:
        written = file.text(field).lower()
        if written == "max":
            return EFFORTS[-1]
        for effort in EFFORTS:
            if written == effort:
                return effort
        if written:
            raise InvalidInput(f"its {file.spellings[field]} must be one of {', '.join(EFFORTS)}, not {written!r}.")
    return None


def _max_turns(file: MarkdownFile) -> int | None:
    for field in _TURN_FIELDS:
        if written := file.text(field):
            if not re.fullmatch(r"[1-9][0-9]{0,8}", written):
                raise InvalidInput(f"its {file.spellings[field]} must be a whole number above 0, not {written!r}.")
            return int(written)
    return None


def model_for(alias: str, available: Sequence[str], parent: str | None) -> str | None:
    """Return the available model that another program's name stands for, or `None` if there is none.

    That is the model with this id, or else one of its family. The parent's model comes first, and then its provider's.
    """
    provider, _, _ = (parent or "").partition("/")
    candidates = sorted(available, key=lambda name: (name != parent, not name.startswith(f"{provider}/")))
    wanted = alias.lower().rpartition("/")[2]
    with_this_id = [name for name in candidates if name.lower().endswith(f"/{wanted}")]
    families = [family for family in _FAMILIES if family in wanted]
    of_its_family = [name for name in candidates if any(family in name.lower() for family in families)]
    return next(iter([*with_this_id, *of_its_family]), None)
