"""A project's `.env` files are masked, and the places from which it loads code are read-only."""

import pytest

from atomic.sandbox.confinement import mechanism
from tests.agent.tools.coding_support import tools_in

ENV_FILE = """\
export STRIPE_KEY="{unique}-stripe-41"  # From the dashboard.
DB_PASSWORD='walrus'
DATABASE_URL=postgres://app:{unique}-db-42@db/app
# OLD_TOKEN={unique}-old-43
LOCAL_API_KEY=placeholder
PORT=8080
"""


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("tool", ["read", "grep", "bash"])
async def test_the_secrets_of_an_env_file_are_masked(project, tool, sandbox):
    unique = f"x7{tool}{sandbox}"
    (project / "api").mkdir()
    (project / "api/.env.local").write_text(ENV_FILE.format(unique=unique), newline="\r\n")
    arguments = {"read": {"path": "api/.env.local"}, "grep": {"pattern": "="}, "bash": {"command": "cat api/.env*"}}
    async with tools_in(project, sandbox) as tools:
        shown = await tools.ok(tool, **arguments[tool])
    assert unique not in shown
    assert "walrus" not in shown
    assert "LOCAL_API_KEY=placeholder" in shown
    assert "PORT=8080" in shown


async def test_an_example_of_an_env_file_is_shown_as_it_is(project):
    (project / ".env.example").write_text("API_KEY=put-your-key-here-1\n")
    async with tools_in(project) as tools:
        assert "put-your-key-here-1" in await tools.ok("read", path=".env.example")


@pytest.mark.skipif(mechanism() != "bubblewrap", reason="needs bubblewrap")
@pytest.mark.parametrize("settings", [{"workflowPaths": ["flows"]}, {"packages": [{"source": "flows"}]}])
async def test_an_agent_cannot_write_where_the_settings_load_workflows_from(project, settings):
    (project / "flows").mkdir()
    async with tools_in(project, settings=settings) as tools:
        assert "workflows are loaded from" in await tools.error("write", path="flows/new.py", content="")
        await tools.error("bash", command="touch flows/new.py")
        await tools.ok("bash", command="touch new.py")
    assert not any((project / "flows").iterdir())


async def test_an_agent_can_work_on_a_project_that_is_itself_a_package(project):
    async with tools_in(project, settings={"packages": ["."]}) as tools:
        await tools.ok("write", path="new.py", content="text\n")
    assert (project / "new.py").exists()
