"""A real OpenCode launches and awaits runs through `atomic mcp`. test_opencode.py runs this with only loopback."""

import json
import re
import subprocess
import sys
from pathlib import Path

from atomic.testing import call
from atomic.testing.server import serve_model
from atomic.values.messages import ToolResult
from tests.agent.external.programs import environment
from tests.support import ATOMIC, write_workflow

FLOW = """
@workflow
async def double(ctx, number: int, after: str = "flow.py"):
    await ctx.shell("wait", f"until [ -e {after} ]; do sleep 0.1; done", timeout=120)
    return 2 * number
"""


def model(request):
    if not request.tools:
        return "A title"
    replies = [json.loads(message.text) for message in request.messages if isinstance(message, ToolResult)]
    if not replies:
        return call("atomic_workflow", action="run", scriptPath="flow.py", args={"number": 21})
    if len(replies) > 1 and replies[-1]["key"] == "late":
        return f"The result is {replies[-2]['result']}."
    if replies[-1]["status"] != "completed":
        return call("atomic_workflow", action="await", runId=replies[0]["runId"])
    return call("atomic_workflow", action="run", scriptPath="flow.py", args={"number": 4, "after": "gone"}, key="late")


def main(installed):
    def run(*words):
        done = subprocess.run(words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done
        return done.stdout

    write_workflow(FLOW)
    page = (Path(__file__).parents[3] / "docs/mcp.md").read_text()
    with serve_model(model) as server:
        env = environment("opencode", Path(installed), server.url, Path.home())
        env["PATH"] += f":{Path(ATOMIC).parent}"
        run(*re.search(r"(?m)^opencode mcp add .*", page)[0].split())
        try:
            print(run("opencode", "run", "Double 21."))
        finally:
            Path("gone").touch()
    print(f"The late run gives {run(ATOMIC, 'wait', 'late')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
