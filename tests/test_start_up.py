"""What a process does not import. Every module that a short command loads is paid for on each use."""

import subprocess
import sys

import pytest

HEAVY_PACKAGES = {"anyio", "bs4", "cattrs", "h2", "httpx2", "hypercorn", "mcp", "psycopg", "pydantic", "textual"}
FEATURES = {
    "atomic.actors.chat",
    "atomic.actors.stage",
    "atomic.agent.protocol",
    "atomic.agent.tools",
    "atomic.authoring.plans",
    "atomic.batch",
    "atomic.builtin",
    "atomic.intercom.service",
    "atomic.journal.migrations",
    "atomic.journal.postgres",
    "atomic.models",
    "atomic.sandbox",
    "atomic.serve",
    "atomic.sessions",
    "atomic.ui",
    "atomic.values.messages",
}

STATUS = """
import atomic.cli
sys.argv = ["atomic", "status"]
atomic.cli.main()
"""

RUN_WITH_ONE_TOOL = """
import atomic

async def one():
    return 1

@atomic.workflow
async def short(ctx):
    return await ctx.tool("one", one)

assert atomic.run_sync(short).unwrap() == 1
"""


@pytest.mark.parametrize("program", [STATUS, RUN_WITH_ONE_TOOL], ids=["status", "run"])
def test_a_short_process_imports_no_heavy_package_and_no_unused_feature(program, tmp_path):
    script = tmp_path / "program.py"
    script.write_text(f"import atexit, sys\natexit.register(lambda: print(*sys.modules))\n{program}")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True, check=True
    )
    loaded = set(done.stdout.split())
    assert "atomic.control.host" in loaded
    assert loaded & (HEAVY_PACKAGES | FEATURES) == set()
