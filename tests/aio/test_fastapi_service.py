import contextlib
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2

from atomic.testing import Reply, serve_model
from tests.support import until

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextlib.contextmanager
def deployment(stop, app="fastapi_service:app", path="/refunds"):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        command = [sys.executable, "-m", "uvicorn", app, "--app-dir", EXAMPLES, "--fd", str(number)]
        process = subprocess.Popen(command, pass_fds=[number])
    with process, httpx2.Client(base_url=url, headers={"Authorization": "Bearer dummy"}, timeout=60) as client:
        try:
            yield client
        finally:
            process.send_signal(stop)


def test_a_run_survives_a_redeploy_and_takes_its_approval_by_http(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "dummy")
    with deployment(signal.SIGKILL) as first:
        started = first.put("/A7", json={"cents": 250}).json()
        assert until(lambda: first.get("/A7").json()["questions"]) == ["Refund 250 cents for order A7?"]
    with deployment(signal.SIGTERM) as second:
        assert second.put("/A7", json={"cents": 250}).json() == started
        assert second.get("/B8").status_code == 404
        assert second.post("/A7/approval", json={"approved": True}, headers={"Authorization": ""}).status_code == 401
        assert second.post("/A7/approval", json={"approved": True}).status_code == 204
        assert until(lambda: second.get("/A7").json()["receipt"]).startswith("A7:250:")


def test_a_chat_streams_over_http_and_goes_on_after_its_client_hangs_up(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "dummy")

    def say(client, **body):
        with client.stream("POST", "/chat", json=body) as response:
            yield from ((event.event, json.loads(event.data)) for event in httpx2.EventSource(response))

    def go_on(client, session):
        events = list(say(client, text="Second.", session=session))
        return events[-1][0] == "end" and events  # Until the service sees that the client has gone, it is open.

    with serve_model([Reply("Thinking", hang=True), "All done."]) as server:
        server.write_models_json()
        with deployment(signal.SIGTERM, "fastapi_chat:app", "") as client:
            with contextlib.closing(say(client, text="First.")) as first:
                (_, session), (kind, _) = next(first), next(first)
            events = until(lambda: go_on(client, session))
            assert next(say(client, text="?", session="nobody"))[0] == "error"
    assert (kind, "".join(data for name, data in events if name == "text")) == ("text", "All done.")
    assert server.requests[1].messages[0].text == "First."
