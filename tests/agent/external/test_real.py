import json
import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("agent", ["claude", "copilot", "opencode", "codex"])
def test_a_real_agent_edits_is_killed_resumes_asks_and_gives_a_result(agent, counterpart, pytestconfig):
    installed = counterpart("agents/installed").parent
    isolated = ["unshare", "-n" if os.getuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    scenario = [sys.executable, "-m", "tests.agent.external.scenario", agent, installed]
    env = {name: os.environ[name] for name in ("HOME", "PATH")} | {"PYTHONPATH": str(pytestconfig.rootpath)}

    done = subprocess.run([*isolated, *scenario], env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    usage = json.loads(done.stdout)
    # Five requests were answered, and an agent may not have reported the one whose turn was cut off.
    assert (usage["input"] // 1000 in (4, 5), usage["output"] in (40, 50)) == (True, True), usage
    per_request = {"claude": 0.0042, "opencode": 0.001}.get(agent, 0)
    assert 4 * per_request <= usage["cost"] <= 5.9 * per_request  # Claude also pays for a title.
