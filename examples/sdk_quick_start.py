"""Ask the agent one question, and print its answer as it streams."""

import trio

import atomic


def show(event):
    if event.tag == "delta" and event.kind == "text":
        print(event.text, end="", flush=True)


async def main():
    async with atomic.open_session(storage="memory") as session:
        session.subscribe(show)
        await session.prompt("What files are in the current directory?")


trio.run(main)
