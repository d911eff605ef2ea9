import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sandbox.servers import BUBBLEWRAP


@pytest.fixture(scope="module")
def scenarios(request, counterpart, tmp_path_factory):
    """Those of the selected tests run two at a time, each with its own HOME and a network of only loopback."""
    installed = counterpart("agents/installed").parent
    isolated = ["unshare", "-n" if os.getuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    basics = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "PYTHONPATH": str(request.config.rootpath)}

    def start(agent):
        words = [*isolated, sys.executable, "-m", "tests.agent.external.scenario", agent, installed]
        env, folder = basics | {"HOME": str(tmp_path_factory.mktemp("home"))}, tmp_path_factory.mktemp(agent)
        return pool.submit(subprocess.run, words, cwd=folder, env=env, capture_output=True, text=True)

    agents = [item.callspec.params["agent"] for item in request.session.items if item.path == request.path]
    with ThreadPoolExecutor(2) as pool:
        yield {agent: start(agent) for agent in agents}


@pytest.mark.parametrize("agent", ["opencode", "gemini", "claude", "copilot", "codex"])  # The slowest starts first.
def test_a_real_agent_edits_is_killed_resumes_asks_and_gives_a_result(agent, scenarios):
    done = scenarios[agent].result()

    assert done.returncode == 0, done.stderr
    usage = json.loads(done.stdout)
    # Five requests were answered, and an agent may not have reported the one whose turn was cut off.
    # Gemini tells only the size of the requests in such a turn, so all of that counts as input.
    outputs = (30,) if agent == "gemini" else (40, 50)
    assert (usage["input"] // 1000 in (4, 5), usage["output"] in outputs) == (True, True), usage
    per_request = {"claude": 0.0042, "opencode": 0.001}.get(agent, 0)
    assert 4 * per_request <= usage["cost"] <= 5.9 * per_request  # Claude also pays for a title.


@BUBBLEWRAP
@pytest.mark.parametrize("agent", [f"confined-{name}" for name in ("opencode", "gemini", "claude", "copilot", "codex")])
def test_a_real_agent_works_in_the_sandbox_with_its_own_state_and_model_host_alone(agent, scenarios):
    done = scenarios[agent].result()
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("agent", ["reading-codex"])
def test_an_agent_that_may_only_read_changes_nothing(agent, scenarios):
    done = scenarios[agent].result()
    assert (done.returncode, done.stdout) == (0, "2\n"), done.stderr


@pytest.mark.parametrize("agent", ["steered-gemini"])
def test_an_agent_that_forgets_a_steered_turn_is_told_it_again_and_a_retried_reply_counts_once(agent, scenarios):
    done = scenarios[agent].result()
    assert (done.returncode, done.stdout) == (0, "Whole.\n"), done.stderr
