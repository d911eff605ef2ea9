"""Finds the code of a tool node in its workflow's file, without running any of it. The journal holds no code."""

import ast
import fnmatch
import glob
import textwrap
import tokenize

from atomic.journal.state import Node, RunState
from atomic.values.secrets import hide_keys

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def source_of(state: RunState, node: Node) -> str | None:
    """Return each call that gives a tool node this name, and the function that it passes, as the file is now."""
    path = state.source
    if node.start.kind != "tool" or not path:
        return None
    try:
        with tokenize.open(path) as file:
            text = file.read()
        tree = ast.parse(text)
    except (OSError, SyntaxError, ValueError):
        return None
    functions = [each for each in ast.walk(tree) if isinstance(each, _Function)]
    child = next((outer.start.name for outer in state.enclosing(node) if outer.start.kind == "workflow"), None)
    if child and child.replace("-", "_") not in {each.name for each in functions}:
        return None  # The nested workflow is in another file.
    calls = [each for each in ast.walk(tree) if isinstance(each, ast.Call) and _starts_tool(each, node.start.name)]
    passed = {each.id for call in calls for each in ast.walk(call.args[1]) if isinstance(each, ast.Name)}
    shown: list[ast.Call | _Function] = [*calls, *(each for each in functions if each.name in passed)]
    lines = text.split("\n")
    parts = (
        f"# {path}:{each.lineno}\n" + textwrap.dedent("\n".join(lines[each.lineno - 1 : each.end_lineno]))
        for each in shown
    )
    return hide_keys("\n\n".join(parts)) or None


def _starts_tool(call: ast.Call, name: str) -> bool:
    """Tell whether a call is a `tool` or `shell` whose first argument can be this name. An f-string is a pattern."""
    if not (isinstance(call.func, ast.Attribute) and call.func.attr in ("tool", "shell") and len(call.args) > 1):
        return False
    given = call.args[0]
    pieces = given.values if isinstance(given, ast.JoinedStr) else [given]
    pattern = "".join(glob.escape(str(each.value)) if isinstance(each, ast.Constant) else "*" for each in pieces)
    return bool(pattern.strip("*")) and fnmatch.fnmatchcase(name, pattern)
