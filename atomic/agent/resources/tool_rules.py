"""Which tools an agent's definition allows, in the words of whichever program it was written for.

Where Atomic cannot apply a restriction exactly, it applies a stricter one, and says so.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import msgspec

from atomic.agent.resources.front_matter import MarkdownFile, is_true, plain_name
from atomic.values.errors import InvalidInput
from atomic.values.tool_limits import MCP_PREFIX

FIELDS = (
    "tools",
    "allowedtools",
    "disallowedtools",
    "excludetools",
    "permission",
    "permissionmode",
    "readonly",
    "isolation",
    "hooks",
)
"""The fields that are read here."""

_READ_ONLY = ("read", "grep", "find", "ls", "web_fetch", "web_search", "intercom")
_NAMES_ELSEWHERE = {
    "read": "readfile readmanyfiles view notebookread",
    "write": "writefile create createfile editfiles",
    "edit": "multiedit notebookedit patch applypatch replace editfiles",
    "bash": "shell execute terminal powershell runcommands runinterminal runshellcommand",
    "tasks": "bashoutput killshell killbash taskoutput taskstop",
    "grep": "search codebase grepsearch searchfilecontent",
    "find": "glob search codebase",
    "ls": "list listdirectory",
    "web_fetch": "webfetch fetch web",
    "web_search": "websearch googlewebsearch web",
}
"""What Claude Code, Copilot, Gemini CLI and OpenCode call each of Atomic's tools."""
_TOOL = re.compile(r"[^\s,;()]+(?:\((?:[^()]|\([^()]*\))*\))?")
"""A name, perhaps with a pattern for its arguments, as in `Bash(git diff:*)`."""


class ToolRules(msgspec.Struct):
    """Limits on a subagent's tools. Each name may be a glob."""

    only: list[Sequence[str]] = msgspec.field(default_factory=list)
    """A tool must be in each of these lists."""
    never: list[str] = msgspec.field(default_factory=list)
    warnings: list[str] = msgspec.field(default_factory=list)

    def narrowed(self, tools: Sequence[str]) -> tuple[str, ...]:
        """Return those of a parent's tools that the subagent may have."""
        allowed = {name for name in tools if all(_matches(name, each) for each in self.only)}
        if "bash" in allowed and not _matches("bash", self.never):
            allowed.add("tasks")  # Elsewhere a shell's background commands come with the shell.
        else:
            allowed.discard("tasks")
        return tuple(name for name in tools if name in allowed and not _matches(name, self.never))

    def unmatched(self, tools: Sequence[str]) -> list[str]:
        """Return the names that the definition asks for, and that none of these tools has."""
        wanted = [name for names in self.only if names is not _READ_ONLY for name in names]
        return [name for name in dict.fromkeys(wanted) if not any(_matches(tool, [name]) for tool in tools)]


def read_rules(file: MarkdownFile) -> ToolRules:
    """Return what a definition's fields say about tools. Raises `InvalidInput` for one that cannot be understood."""
    rules = ToolRules()
    for field in ("tools", "allowedtools"):
        written = file.fields.get(field, "")
        if isinstance(written, dict):
            _read_switches(rules, {name: is_true(value, f"tools.{name}") for name, value in written.items()})
        elif written != "":
            rules.only.append(_whole_tools(rules, _names_in(file, field)))
    for field in ("disallowedtools", "excludetools"):
        for name in _names_in(file, field):
            tool, bracket, _ = name.partition("(")
            rules.never += _own_names(tool)
            if bracket:
                rules.warnings.append(f"Atomic cannot forbid only {name}, so the subagent does not get {tool}.")
    _read_permissions(rules, file.fields.get("permission", {}))
    _read_hooks(rules, file.fields.get("hooks", {}))

    mode = file.text("permissionmode")
    if mode.lower() == "plan" or file.flag("readonly"):
        rules.only.append(_READ_ONLY)
    elif mode.lower() not in ("", "acceptedits", "bypasspermissions", "auto"):
        rules.warnings.append(
            f"permissionMode {mode} has no effect: the sandbox limits a subagent, and nobody is asked."
        )
    if isolation := file.text("isolation"):
        rules.only.append(_READ_ONLY)
        rules.warnings.append(
            f"A subagent shares its parent's folder, so with isolation: {isolation} it may only read. To let it write"
            " there, remove that field."
        )
    return rules


def _names_in(file: MarkdownFile, field: str) -> list[str]:
    written = file.fields.get(field, "")
    if isinstance(written, list) and all(isinstance(name, str) for name in written):
        written = ",".join(written)
    if not isinstance(written, str):
        raise InvalidInput(f"its {file.spellings[field]} must be a list of names.")
    return [name.strip("'\"`\u2018\u2019\u201c\u201d") for name in _TOOL.findall(written)]


def _whole_tools(rules: ToolRules, names: Iterable[str]) -> list[str]:
    """Return the tools that a list allows for any use."""
    allowed = []
    for name in names:
        tool, bracket, arguments = name.partition("(")
        if not bracket or arguments == "*)":
            allowed += _own_names(tool)
        else:
            rules.warnings.append(f"Atomic cannot allow only {name}, so that gives the subagent no {tool}.")
    return allowed


def _read_switches(rules: ToolRules, switches: dict[str, bool]) -> None:
    """Read a table of tools that are on or off. Those that it leaves out follow its `*`, or else are on."""
    if not switches.pop("*", True):
        rules.only.append([own for name, is_on in switches.items() if is_on for own in _own_names(name)])
    rules.never += [own for name, is_on in switches.items() if not is_on for own in _own_names(name)]


def _read_permissions(rules: ToolRules, written: object) -> None:
    """Read OpenCode's `permission`, in which `edit` stands for every change to a file."""
    table = written if isinstance(written, dict) else {"*": written}
    switches = {}
    for name, value in table.items():
        verdicts = list(value.values()) if isinstance(value, dict) else [value]
        switches[name] = all(verdict == "allow" for verdict in verdicts)
        if not switches[name] and any(verdict != "deny" for verdict in verdicts):
            rules.warnings.append(f"Atomic neither asks nor allows {name} in part, so the subagent does not get it.")
    if "edit" in switches:
        switches.setdefault("write", switches["edit"])
    _read_switches(rules, switches)


def _read_hooks(rules: ToolRules, written: object) -> None:
    """Read Claude Code's `hooks`. One that runs before a tool may be all that guards it."""
    if not written:
        return
    guards = written.get("PreToolUse", []) if isinstance(written, dict) else None
    if not isinstance(guards, list) or not all(isinstance(guard, dict) for guard in guards):
        raise InvalidInput("its hooks must be lists of hooks, by event.")
    guarded = [name for guard in guards for name in str(guard.get("matcher") or "*").replace(".*", "*").split("|")]
    guarded = [name.strip("^$() ") for name in guarded]
    rules.never += [own for name in guarded for own in _own_names(name)]
    if guarded:
        rules.warnings.append(f"Atomic does not run its hooks, so the subagent does not get {', '.join(guarded)}.")
    else:
        rules.warnings.append("Atomic does not run its hooks.")


def _own_names(name: str) -> list[str]:
    """Return Atomic's names, or globs, for a tool that another program calls `name`."""
    if name.lower() == "all":
        return ["*"]
    if name.startswith(MCP_PREFIX) and name.count("__") == 1 and "*" not in name:
        return [f"{name}__*"]  # A server's name stands for all its tools.
    known = [own for own, others in _NAMES_ELSEWHERE.items() if plain_name(name) in (own, *others.split())]
    return known or [name]


def _matches(tool: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in patterns)
