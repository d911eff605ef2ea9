"""The real `atomic serve`, and clients that know only docs/protocol.md."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from websockets.sync.client import connect

from atomic.testing import Reply, call, serve_model
from benchmarks.intercom import measure
from tests.support import write_workflow

FLOW = """
    @workflow
    async def flow(ctx):
        await ctx.task("work", "Go.")
        return await ctx.ui.confirm("Ship?")
"""


def agent(request):
    """It keeps working until it has been asked, and answers with what it was told."""
    said = "\n".join(message.text for message in request.messages)
    if "Sent to" in said:
        return "Done."
    if question := re.search(r'replyTo "(\w+)"', said):
        return call("intercom", action="reply", replyTo=question[1], message="v2" if "Use v2." in said else "v1")
    return Reply(call("find", pattern=f"{len(request.messages)}.txt"), delay=0.02)


@pytest.fixture
def server(cli, monkeypatch):
    write_workflow(FLOW)
    with serve_model(agent) as model:
        monkeypatch.setenv("ATOMIC_MODEL", model.write_models_json())
        process = cli.start("serve", "--port", "0", "--json")
        yield json.loads(process.stdout.readline())
        process.terminate()
        assert process.wait() == 0


def test_a_websockets_client_registers_steers_asks_and_answers(server):
    with connect(server["url"], additional_headers={"Authorization": f"Bearer {server['token']}"}) as socket:

        def rpc(method, **params):
            socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            return json.loads(socket.recv())["result"]

        rpc("intercom.register", name="python")
        run_id = rpc("workflow.run", workflow="flow.py")["runId"]
        while not rpc("workflow.status", runId=run_id)["activeStages"]:
            pass
        rpc("intercom.send", to=f"workflow:{run_id}/work", message="Use v2.")
        assert rpc("intercom.ask", to=f"workflow:{run_id}/work", message="Which API?")["message"] == "v2"
        [gate] = rpc("workflow.wait", runId=run_id)["awaitingInput"]
        rpc("workflow.answer", runId=run_id, promptId=gate["promptId"], response=True)
        assert rpc("workflow.wait", runId=run_id)["result"] is True


def test_what_was_acknowledged_outlasts_a_kill_of_the_server(cli):
    def serve():
        process = cli.start("serve", "--port", "0", "--json")
        url, token, _web = json.loads(process.stdout.readline()).values()
        return process, connect(url, subprotocols=["atomic", f"bearer.{token}"])

    def frames(socket, method, **params):
        socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": f"intercom.{method}", "params": params}))
        while "id" not in (frame := json.loads(socket.recv(60))):
            heard.append(frame["params"])
        return frame["result"]

    heard = []
    process, socket = serve()
    with socket:
        frames(socket, "register", name="bot")
        for text in "12":
            frames(socket, "send", to="bot", message=text, id=text)
        process.kill()
        process.wait()
    assert cli.json("send", "bot", "3")["status"] == "queued"
    heard.clear()
    with serve()[1] as socket:
        frames(socket, "register", name="bot", cursor=1)
        frames(socket, "send", to="bot", message="2", id="2")
        cli("send", "bot", "4")
        while len(heard) < 3:
            heard.append(json.loads(socket.recv(60))["params"])
    assert [(each["message"], each["cursor"]) for each in heard] == [("2", 2), ("3", 3), ("4", 4)]


def test_a_node_client_registers_steers_asks_and_answers(server):
    if not (node := shutil.which("node")):
        pytest.skip("Needs Node 20.10 or later.")
    words = [node, "--experimental-websocket", Path(__file__).with_name("client.mjs"), server["url"], server["token"]]
    assert json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True, timeout=100).stdout) == ["v2", True]


def test_with_a_thousand_connections_one_deaf_and_one_babbling_the_rest_go_on_in_flat_memory():
    result = measure(connections=1000, messages=1000, paced_seconds=0.2)
    assert (result["lost"], result["repeated"], result["runStatus"]) == (0, 0, "completed")
    assert result["deafRefusedAfter"] and result["memoryGrowthMb"] < 15
