"""A session with its own key, tool, settings and instructions. Give it a model: sdk_complete.py PROVIDER/ID"""

import os
import sys
import time

import trio

import atomic

STARTED = time.monotonic()


def status() -> str:
    """Get this program's status."""
    return f"Uptime: {time.monotonic() - STARTED:.0f}s"


async def main(model):
    key = os.environ.get("MY_KEY")
    async with atomic.open_session(
        model=model,
        thinking="off",
        api_keys={model.partition("/")[0]: key} if key else {},
        system="You are a minimal assistant. Be concise.",
        tools=["read", "bash"],
        custom_tools=[status],
        settings={"compaction": {"enabled": False}},
        builtins={"intercom": False},
        storage="memory",
        on_diagnostic=lambda source, message: print(source, message, file=sys.stderr),
    ) as session:
        answer = await session.prompt("Get status and list files.")
        print(answer.text)
        print(f"{session.usage.tokens} tokens, ${session.usage.cost:.4f}")


trio.run(main, sys.argv[1])
