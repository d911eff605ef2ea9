"""What a process does not import. Every module that a short command loads is paid for on each use."""

import subprocess
import sys

from atomic.testing import ScriptedModel, serve_model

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

RARER_OPERATIONS = {
    "atomic.cli.feature_text",
    "atomic.control.operations.checking",
    "atomic.control.operations.definitions",
    "atomic.control.operations.measuring",
    "atomic.control.operations.reports",
    "atomic.control.operations.reviews",
    "atomic.control.operations.scheduling",
    "atomic.control.operations.upkeep",
    "atomic.delivery",
    "atomic.measuring",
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

RUN_WITH_ONE_STAGE = """
import atomic.cli
sys.argv = ["atomic", "run", "flows.py:one", "--model", "lab/m"]
atomic.cli.main()
"""

ONE_STAGE = """
from atomic import workflow

@workflow
async def one(ctx):
    await ctx.task("work", "Say hello.")
"""


def last_line_of(program, folder):
    script = folder / "program.py"
    script.write_text(program)
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True, check=True
    )
    return done.stdout.splitlines()[-1]


def modules_loaded_by(program, folder):
    line = last_line_of(f"import atexit, sys\natexit.register(lambda: print(*sys.modules))\n{program}", folder)
    loaded = set(line.split())
    assert "atomic.control.host" in loaded
    return loaded


def operations_among(modules):
    return {name.rpartition(".")[2] for name in modules if name.startswith("atomic.control.operations.")}


def test_status_imports_only_what_reads_the_journal(tmp_path):
    loaded = modules_loaded_by(STATUS, tmp_path)
    assert loaded & (HEAVY_PACKAGES | FEATURES | RARER_OPERATIONS) == set()
    assert loaded & {"atomic.actors.run", "atomic.authoring.calling"} == set()
    assert operations_among(loaded) == {"declaring", "inspection"}


def test_a_run_with_no_stage_imports_no_heavy_package_and_no_unused_feature(tmp_path):
    loaded = modules_loaded_by(RUN_WITH_ONE_TOOL, tmp_path)
    assert loaded & (HEAVY_PACKAGES | FEATURES | RARER_OPERATIONS) == set()
    assert operations_among(loaded) == {"declaring", "inspection", "launching"}


def test_a_run_of_one_stage_imports_no_unused_feature(tmp_path):
    (tmp_path / "flows.py").write_text(ONE_STAGE)
    with serve_model(ScriptedModel(["Hello."], name="lab/m")) as server:
        folder = tmp_path / ".atomic/agent"
        server.write_models_json("openai-completions", folder, baseUrl=f"{server.url}/v1", models=[{"id": "m"}])
        loaded = modules_loaded_by(RUN_WITH_ONE_STAGE, tmp_path)
    assert len(server.requests) == 1
    assert loaded & (HEAVY_PACKAGES - {"anyio", "cattrs", "h2", "httpx2"}) == set()
    assert loaded & RARER_OPERATIONS == set()
    assert loaded & {"atomic.agent.external", "atomic.forge", "atomic.serve", "atomic.sessions", "atomic.ui"} == set()


def test_the_table_lists_its_operations_in_one_order_whichever_is_used_first(tmp_path):
    listing = "from atomic.control.table import OPERATIONS\nprint(*OPERATIONS)"
    names = last_line_of(listing, tmp_path)
    assert {"status", "usage", "clean"} <= set(names.split())
    assert last_line_of(f"import atomic\natomic.Runtime.clean\n{listing}", tmp_path) == names
