"""A workflow that needs no model: it reads a project's Python, one folder in each step."""

import ast
import os
from pathlib import Path

from atomic import Context, workflow


def count_functions(folder: Path) -> str:
    """Return a line that also names this process, so that after a resume you can see which steps did not run again."""
    nodes = [node for file in folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    return f"{folder.name}: {len(functions):,} functions, counted by process {os.getpid()}"


@workflow
async def survey(ctx: Context, folders: list[str]) -> str:
    """Count the Python functions in each of these folders."""
    lines = [await ctx.tool(folder, count_functions, ctx.cwd / folder) for folder in folders]
    return "\n".join(lines)
