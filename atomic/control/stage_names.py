"""Tells from a run's stored source whether an address may name a step that is still to come. It runs no code."""

import ast
import contextlib
from collections.abc import Iterator, Sequence

from atomic.journal import addresses
from atomic.journal.contents import read_contents
from atomic.journal.state import RunState
from atomic.journal.store import Store

_NAMING_CALLS = ("task", "stage", "receive", "Task")
_ANY_TEXT = "*"


def is_named_in_source(store: Store, state: RunState, address: str) -> bool:
    """Return whether the source has the address's step, and the nested workflows around it. This blocks."""
    *around, last = addresses.parse(address).segments
    if state.plan:
        from atomic.authoring.plans.reading import parse

        titles = [addresses.escape(node.title) for node in parse(state.plan.definitions[-1]).nodes]
        return all(segment == "**" for segment in around) and _is_among(last, titles)
    nodes = [node for tree in _syntax_trees(store, state) for node in ast.walk(tree)]
    texts = [_pattern(node) for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    functions = [node.name.replace("_", "-") for node in nodes if isinstance(node, ast.AsyncFunctionDef)]
    steps = [_pattern(name) for name in _given_names(nodes)]
    if _ANY_TEXT in steps:  # A name that is in a variable may come from any text in the source.
        steps += texts
    return _is_among(last, steps) and all(_is_among(segment, [*functions, *texts]) for segment in around)


def _syntax_trees(store: Store, state: RunState) -> Iterator[ast.Module]:
    files = state.code.current.files if state.code.current else ()
    for content in read_contents(store, {file.content for file in files}).values():
        with contextlib.suppress(SyntaxError, ValueError):  # A newer Python may have stored it.
            yield ast.parse(content)


def _given_names(nodes: Sequence[ast.AST]) -> Iterator[ast.expr]:
    """Yield the expression that names each stage or `ctx.receive`."""
    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] in _NAMING_CALLS:
            yield from call.args[:1]
            yield from (keyword.value for keyword in call.keywords if keyword.arg == "name")


def _pattern(expression: ast.AST) -> str:
    """Return the segment that matches whatever an expression can give, such as `review-*` for an f-string."""
    if isinstance(expression, ast.Constant):
        return addresses.escape(str(expression.value))
    if isinstance(expression, ast.JoinedStr):
        return "".join(map(_pattern, expression.values))
    if isinstance(expression, ast.BinOp) and isinstance(expression.op, ast.Add):
        return _pattern(expression.left) + _pattern(expression.right)
    return _ANY_TEXT


def _is_among(segment: str, patterns: Sequence[str]) -> bool:
    """Return whether a segment of an address fits one of the patterns. One that fits every name says nothing."""
    return any(addresses.overlap(segment, pattern) for pattern in patterns if pattern.strip(_ANY_TEXT))
