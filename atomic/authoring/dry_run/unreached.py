"""Finds the calls in a workflow's source that its dry run never made."""

import ast
import inspect
import itertools
import tokenize
from collections.abc import Collection, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.values.secrets import error_text

_STEPS = {"task", "stage", "chain", "tool", "shell", "worktree", "workflow", "sleep", "receive"}
_QUESTIONS = {"confirm", "input", "select", "editor", "review", "custom"}
_GIT_CALLS = {"commit", "merge", "pull_request"}
_LONGEST_ARGUMENT = 60

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@attrs.frozen(order=True)
class UnreachedCall:
    """A call that would start a step, and that the dry run's path did not lead to."""

    file: str
    line: int
    call: str
    """The method and its first argument, such as `ctx.task('fix', …)`."""


def unreached_calls(workflow: Workflow[Any], reached: Collection[tuple[CodeType, int]]) -> list[UnreachedCall]:
    """Compare the calls that were made, each as its code and offset, with those that the workflow's source has.

    That source is the workflow's function and, in turn, each function or workflow that it names from its own folder.
    """
    made = {_end_of_call(code, offset) for code, offset in reached}
    unreached = set()
    for file, definition in _definitions(workflow):
        for call in _step_calls(definition):
            # Python can be told to keep no columns, and then the line has to do.
            if made.isdisjoint([(file, call.end_lineno, call.end_col_offset), (file, call.lineno, None)]):
                unreached.add(UnreachedCall(file, call.lineno, _describe(call)))
    return sorted(unreached)


def _end_of_call(code: CodeType, offset: int) -> tuple[str, int | None, int | None]:
    """Return the file, line and column at which a call ends. Its start is not kept where it spans several lines."""
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return code.co_filename, line, column


def _definitions(workflow: Workflow[Any]) -> Iterator[tuple[str, _Function]]:
    """Yield the file and the syntax tree of each function that the workflow can be seen to use."""
    body = inspect.unwrap(workflow.function)
    if not isinstance(body, FunctionType):
        return
    folder = Path(body.__code__.co_filename).parent
    files: dict[str, dict[int, _Function]] = {}
    pending = [body]
    seen = {body}
    while pending:
        function = pending.pop()
        file = function.__code__.co_filename
        if file not in files:
            files[file] = _functions_by_line(file)
        definition = files[file].get(function.__code__.co_firstlineno)
        if definition is None:
            continue
        yield file, definition
        for named in _functions_named(function, definition):
            path = Path(named.__code__.co_filename)
            is_own = path.is_relative_to(folder) and "site-packages" not in path.relative_to(folder).parts
            if is_own and named not in seen:
                seen.add(named)
                pending.append(named)


def _functions_by_line(file: str) -> dict[int, _Function]:
    """Return a file's functions by their first line, which is that of the first decorator if they have one."""
    try:
        with tokenize.open(file) as source:
            tree = ast.parse(source.read())
    except (OSError, SyntaxError, ValueError):  # The workflow was typed at a prompt, or its file has changed since.
        return {}
    functions = [node for node in ast.walk(tree) if isinstance(node, _Function)]
    return {min(node.lineno for node in (each, *each.decorator_list)): each for each in functions}


def _functions_named(function: FunctionType, definition: _Function) -> Iterator[FunctionType]:
    """Yield the functions and workflows that a function refers to as `name` or as `module.name`."""
    for node in ast.walk(definition):
        found = None
        if isinstance(node, ast.Name):
            found = function.__globals__.get(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = function.__globals__.get(node.value.id)
            if isinstance(module, ModuleType):
                found = vars(module).get(node.attr)
        if isinstance(found, Workflow):
            found = found.function
        if isinstance(found, FunctionType):
            inner = inspect.unwrap(found)
            if isinstance(inner, FunctionType):
                yield inner


def _step_calls(definition: _Function) -> Iterator[ast.Call]:
    """Yield the calls that start a step: on a context, its `ui` or `git`, or a stage that the function has."""
    nodes = list(ast.walk(definition))
    contexts = {"ctx"}
    stages = set()
    for node in nodes:
        if isinstance(node, ast.arg) and node.annotation:
            kind = ast.unparse(node.annotation).strip("'").removeprefix("atomic.").partition("[")[0]
            if kind == "Context":
                contexts.add(node.arg)
            elif kind == "Stage":
                stages.add(node.arg)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            opened = node.context_expr
            if isinstance(opened, ast.Call) and ast.unparse(opened.func).endswith(".stage"):
                stages.add(ast.unparse(node.optional_vars))
    if any("workflow" in ast.unparse(decorator) for decorator in definition.decorator_list):
        contexts.update(each.arg for each in (*definition.args.posonlyargs, *definition.args.args)[:1])

    methods = {f"{context}.{name}" for context in contexts for name in _STEPS}
    methods |= {f"{context}.ui.{name}" for context in contexts for name in _QUESTIONS}
    methods |= {f"{context}.git.{name}" for context in contexts for name in _GIT_CALLS}
    methods |= {f"{stage}.prompt" for stage in stages}
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) in methods:
            yield node


def _describe(call: ast.Call) -> str:
    """Return a call as its method and its first argument."""
    arguments = [error_text(ast.unparse(each)) for each in call.args[:1]]
    if arguments and len(arguments[0]) > _LONGEST_ARGUMENT:
        arguments = [arguments[0][:_LONGEST_ARGUMENT] + "…"]
    elif len(call.args) + len(call.keywords) > len(arguments):
        arguments.append("…")
    return f"{ast.unparse(call.func)}({', '.join(arguments)})"
