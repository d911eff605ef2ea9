"""Puts the small files of a stage's `reads` option into its prompt, which saves the turn that would read them."""

import os
from collections.abc import Sequence
from pathlib import Path

from atomic.agent.calls import ToolCalls
from atomic.agent.entries import InlinedFile
from atomic.values.messages import Image, ToolCall
from atomic.values.records import dump

INLINED_BYTES = 16 * 1024
"""The most that one prompt's files may have together. Those that no longer fit are left for the model to read."""


async def read_small_files(
    paths: Sequence[str], cwd: Path, calls: ToolCalls, *, prompt_id: str, context_window: int
) -> tuple[InlinedFile, ...]:
    """Read files with the agent's own `read` tool, so that its sandbox, its masking and its hooks all apply.

    Compaction cannot drop a prompt, so the files take at most about an eighth of the context window.
    """
    room = min(INLINED_BYTES, context_window // 2)
    files = []
    for number, path in enumerate(dict.fromkeys(paths)):
        if not os.path.isfile(cwd / path) or os.path.getsize(cwd / path) > room:
            continue
        call = ToolCall(f"{prompt_id}:reads:{number}", "read", dump({"path": path}).decode())
        result = await calls.run_unrecorded(call)
        size = len(result.text.encode(errors="replace"))
        if result.is_error or size > room or any(isinstance(part, Image) for part in result.content):
            continue
        room -= size
        files.append(InlinedFile(path, result.text, result.details))
    return tuple(files)
