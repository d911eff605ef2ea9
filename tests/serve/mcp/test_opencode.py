import os
import subprocess
import sys


def test_a_real_opencode_launches_and_awaits_a_run_and_another_outlives_it(counterpart, pytestconfig):
    installed = counterpart("agents/installed").parent
    isolated = ["unshare", "-n" if os.getuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    scenario = [sys.executable, "-m", "tests.serve.mcp.with_opencode", installed]
    env = {name: os.environ[name] for name in ("HOME", "PATH")} | {"PYTHONPATH": str(pytestconfig.rootpath)}

    done = subprocess.run([*isolated, *scenario], env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "The result is 42." in done.stdout
    assert "The late run gives 8" in done.stdout
