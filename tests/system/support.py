"""Ways to see what really happened on the machine."""

import subprocess
import uuid

import trio


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def make_repository(folder):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-qb", "main")
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.com")
    (folder / "a.txt").write_text("one\n")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "First")
    return folder


def living(marker):
    """How many processes have this word in their command line. The dead have none."""
    listing = subprocess.run(["ps", "-Awwo", "args"], check=True, capture_output=True, text=True).stdout
    return sum(marker in line for line in listing.splitlines())


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)


def unique_sleep():
    """A command that runs for ten minutes, and that `living` can tell from every other."""
    return f"sleep 600.{uuid.uuid4().int % 10**12}"
