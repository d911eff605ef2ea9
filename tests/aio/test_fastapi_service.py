import contextlib
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.support import until

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextlib.contextmanager
def deployment(stop):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}/refunds"
        command = [sys.executable, "-m", "uvicorn", "fastapi_service:app", "--app-dir", EXAMPLES, "--fd", str(number)]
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
