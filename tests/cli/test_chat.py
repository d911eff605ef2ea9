import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from atomic.serve.rpc_mode import METHODS
from atomic.testing import Failure, Reply, call, serve_model
from tests.cli.support import in_process
from tests.support import is_running, until, write_workflow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def replies():
    """The model's next replies. When there are none, it counts the messages."""
    return []


@pytest.fixture
def server(replies, monkeypatch):
    with serve_model(lambda request: replies.pop(0) if replies else f"{len(request.messages)} so far") as server:
        monkeypatch.setenv("ATOMIC_MODEL", server.write_models_json())
        yield server


def test_print_reads_standard_input_and_sessions_continue(cli, server, replies):
    Path("in").write_bytes("\ufeffcafé".encode())
    replies.append("\x1b]52;c;x\x07Fine.")
    with open("in") as piped:
        assert "\x1b" not in cli("-p", "Explain:", stdin=piped).stdout
    assert server.requests[0].messages[0].text == "Explain:\n\ncafé"

    assert cli("--no-session", "-p", "Forget this.").stdout == "1 so far\n"
    second = cli.json("--continue", "-p", "On.")
    assert (second["text"], second["usage"]["input"]) == ("3 so far", 100)
    assert [info["id"] for info in in_process.json("sessions")] == [second["sessionId"]]


def test_json_mode_prints_one_event_on_each_line(cli, server, replies):
    replies += [call("ls"), "Empty."]
    events = [json.loads(line) for line in cli("--mode", "json", "-p", "Look.").stdout.splitlines()]
    assert [event["type"] for event in events[:2] + events[-2:]] == ["session", "agent_start", "agent_end", "idle"]
    assert [event["toolName"] for event in events if event["type"] == "tool_execution_start"] == ["ls"]


def test_print_stays_until_the_agents_run_has_ended_and_gives_the_full_answer(cli, server, replies, home):
    (home / ".atomic/agent/workflows").mkdir()
    source = "@workflow\nasync def slow(ctx):\n    await ctx.sleep(0.3)\n    return 42\n"
    write_workflow(source, home / ".atomic/agent/workflows/slow.py")
    replies.append(call("workflow", action="run", workflow="slow"))
    printed = cli("-p", "Run it.").stdout
    assert any("Result: 42" in message.text for message in server.requests[-1].messages)
    assert "full final answer" in server.requests[-1].messages[-1].text
    assert printed.strip() == f"{len(server.requests[-1].messages)} so far"


@pytest.mark.parametrize(
    ("words", "status", "problem"),
    [
        ((), 2, "no prompt"),
        (("-p", "x"), 4, "model"),
        (("-p", "x", "--session", "nope"), 2, "no session 'nope'"),
        (("-c", "--no-session"), 2, "only one"),
        (("--model", "a/b", "status"), 2, "takes no command"),
    ],
)
def test_mistakes_get_a_message_and_a_status(cli, words, status, problem):
    error = cli(*words, status=status).stderr
    assert problem in error
    assert "Traceback" not in error


def test_a_failed_request_prints_no_answer(cli, server, replies):
    replies.append(Failure(400, "bad request"))
    done = cli("-p", "x", status=1)
    assert (done.stdout, "bad request" in done.stderr) == ("", True)


def test_a_killed_or_interrupted_chat_can_be_continued(cli, server, replies):
    replies += [Reply("half", hang=True), call("bash", command="touch begun; sleep 600")]
    first = cli.start("-p", "one")
    server.wait_for_requests(1)
    first.kill()
    until(lambda: not is_running(first.pid))
    second = cli.start("-c", "-p", "two")
    until(Path("begun").exists)
    second.send_signal(signal.SIGINT)
    assert second.wait(60) == 130

    cli("-c", "-p", "three")
    assert [message.text for message in server.requests[-1].messages if message.tag == "user"] == [
        "one",
        "two",
        "three",
    ]


def test_under_nohup_a_hangup_does_not_stop_the_answer(cli, server, replies):
    replies.append(call("bash", command="touch begun; until [ -e go ]; do sleep 0.02; done"))
    process = cli.start("-p", "one", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    until(Path("begun").exists)
    process.send_signal(signal.SIGHUP)
    Path("go").touch()
    assert (process.communicate()[0], process.returncode) == ("3 so far\n", 0)


def test_rpc_mode_serves_the_session_and_the_operations(cli, server, replies):
    replies.append(call("ask_user_question", questions=[{"question": "Colour?"}]))
    process, events = cli.start("--mode", "rpc", "--no-session", stdin=subprocess.PIPE), []

    def send(method, **params):
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        print(json.dumps(request), file=process.stdin, flush=True)

    def ask(method, **params):
        send(method, **params)
        for message in map(json.loads, process.stdout):
            if message.get("id") == method:
                return message.get("result", message.get("error"))
            events.append(event := message.get("params", {}))
            if event.get("type") == "question":
                send("session.answer", promptId=event["question"]["promptId"], response="Blue")

    assert ask("session.prompt", text="Ask me.")["text"] == "3 so far"
    assert events[-1] == {"type": "idle"}
    assert "Blue" in ask("session.transcript")[2]["text"]
    first = ask("session.state")
    assert ask("session.open")["id"] != first["id"]
    assert ask("session.open", session="nope")["data"]["code"] == "session_not_found"
    assert ask("session.open", session=first["id"])["context"] == first["context"]
    assert ask("session.prompt", text="Again.")["text"] == "5 so far"
    assert events[-1] == {"type": "idle"}
    assert ask("session.navigate", entryId="x")["code"] == -32602
    assert ask("session.nothing")["code"] == -32601
    assert ask("workflow.status") == []
    ask("session.holdQueue")
    ask("session.followUp", text="Later.")
    assert [each["text"] for each in (*ask("session.state")["queued"], *ask("session.withdraw"))] == ["Later."] * 2
    process.stdin.close()
    assert process.wait(60) == 0


def example(name, *words, **env):
    command = [sys.executable, EXAMPLES / f"sdk_{name}.py", *words]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_quick_start_streams_an_answer(server, replies):
    replies.append(Reply("There are none.", chunk=2))
    assert example("quick_start") == "There are none."


def test_the_complete_example_uses_its_own_key_and_tool(server, replies):
    replies.append(call("status"))
    assert example("complete", server.model.name, MY_KEY="dummy-of-my-own").startswith("3 so far\n240 tokens")
    assert server.headers[0]["authorization"] == "Bearer dummy-of-my-own"
    assert [tool.name for tool in server.requests[0].tools] == ["read", "bash", "status"]
    assert server.requests[1].messages[-1].text.startswith("Uptime")


def test_the_stop_button_pauses_and_resumes():
    lines = example("stop_button").splitlines()
    assert (lines[1], lines[-1]) == ("paused", "published")


def test_the_manual_names_every_method():
    manual = (EXAMPLES.parent / "docs/modes.md").read_text()
    assert [method for method in METHODS if f"`{method}`" not in manual] == []
