"""What several built-in workflows need."""

from pathlib import Path
from typing import Annotated, Any, NoReturn

from atomic import Context, current_step

READ_ONLY = ("read", "grep", "find", "ls")
CHECKING = (*READ_ONLY, "bash")
"""For reviewers, who must be able to run the tests."""

CheckCommand = Annotated[str | None, "A shell command that must pass, such as the tests"]

# This runs outside the sandbox, so it follows no link that an agent may have left.
_WRITE_DIFF = 'rm -f "$DIFF" && git diff-tree -p -M "$BASE" HEAD > "$DIFF" && { test -s "$DIFF" || echo empty; }'


def give_up(ctx: Context, reason: str, result: object) -> NoReturn:
    """End the run as blocked, with the result so far, because it reached a bound. A parent gets `ChildStopped`."""
    ctx.exit("blocked", reason=reason, outputs=result)


def no_tools(ctx: Context) -> tuple[str, ...]:
    """Return the fewest tools that a stage can have. Some external agents cannot be kept from reading."""
    return () if ctx.agent in (None, "atomic") else READ_ONLY


def record(**fields: object) -> dict[str, Any]:
    """Return the JSON Schema of an object with exactly these fields, for a result whose shape depends on the inputs."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def texts(most: int) -> dict[str, Any]:
    """Return the JSON Schema of a list of 1 to `most` strings, none of them empty."""
    return {"type": "array", "items": {"type": "string", "minLength": 1}, "minItems": 1, "maxItems": most}


def numbered(items: list[str]) -> str:
    """Return the items as a list that is numbered from 1, with one on each line."""
    return "\n".join(f"{number}. {item}" for number, item in enumerate(items, 1))


async def artifacts(ctx: Context, name: str, within: Path | None = None) -> Path:
    """Make and return a folder for the files that stages hand on. Agents can read it, and git ignores it.

    `within` is a worktree of the run's own. There the folder needs no unique name, and so has the same one in a fork.
    """
    make = _make_folder if within else _make_unique_folder
    return await ctx.tool("artifacts", make, (within or ctx.cwd) / "atomic-artifacts", name)


def _make_unique_folder(parent: Path, name: str) -> Path:
    return _make_folder(parent, f"{name}-{current_step().idempotency_key[-8:]}")


def _make_folder(parent: Path, name: str) -> Path:
    folder = parent / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


async def head(ctx: Context, ref: str = "HEAD") -> str:
    """Return the id of the commit that `ref` names. A replay gets the recorded id, even if the ref has moved."""
    command = ["git", "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    return (await ctx.shell("base", command)).stdout.strip()


async def write_diff(ctx: Context, worktree: Path, base: str, diff: Path) -> bool:
    """Write what has been committed in the worktree since `base` to `diff`, and return whether there is anything."""
    written = await ctx.shell("diff", _WRITE_DIFF, cwd=worktree, env={"BASE": base, "DIFF": str(diff)})
    return not written.stdout
