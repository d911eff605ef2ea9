"""Signed webhooks at a steady rate, with none lost: python benchmarks/webhooks.py

It starts its own `atomic serve` on loopback, in a scratch home, and prints one JSON object. Each delivery is sent at
its time whether or not the earlier ones have been answered, and its delay counts from that time. One in ten is sent
twice. The server is killed at the last answer, and a worker then finishes what is left.
"""

import argparse
import asyncio
import hmac
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

SECRET = "dummy-secret-for-the-benchmark"
FLOW = """
from atomic import Launch, Webhook, workflow

def from_alert(event):
    return Launch({"number": event.body["id"]}, key=f"alert-{event.body['id']}")

@workflow(on=[Webhook("alerts", from_alert, secret="ALERT_SECRET")])
async def handle(ctx, number: int) -> int:
    return await ctx.tool("step", abs, number)
"""


async def deliver(web, number, due):
    """Send one delivery on a connection of its own, and return its run's id and its delay."""
    await asyncio.sleep(due - time.perf_counter())
    body = json.dumps({"id": number, "text": "x" * 4000}).encode()
    signature = hmac.digest(SECRET.encode(), body, "sha256").hex()
    reader, writer = await asyncio.open_connection(web.hostname, web.port)
    writer.write(
        f"POST /hooks/alerts HTTP/1.1\r\nHost: {web.netloc}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
        f"X-Hub-Signature-256: sha256={signature}\r\n\r\n".encode()
        + body
    )
    head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    assert head.startswith(b"HTTP/1.1 202"), (head, reply)
    return number, json.loads(reply)["runId"], time.perf_counter() - due


async def deliver_all(web, rate, seconds):
    began = time.perf_counter() + 0.2
    numbers = [*range(rate * seconds), *range(0, rate * seconds, 10)]
    answers = await asyncio.gather(*(deliver(web, number, began + number / rate) for number in numbers))
    return answers, time.perf_counter() - began


def cpu_seconds(pid):
    """On Linux. Unlike a rate, it holds on a machine that is busy with other work."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


def measure(folder, rate, seconds, journal):
    project = folder / "project"
    (project / ".atomic/workflows").mkdir(parents=True)
    (project / ".atomic/workflows/handle.py").write_text(FLOW)
    env = {"HOME": str(folder), "PATH": os.environ["PATH"], "ALERT_SECRET": SECRET}
    if journal:
        env["ATOMIC_WORKFLOW_JOURNAL_PATH"] = journal

    def start(*words):
        command = [sys.executable, "-m", "atomic", *words, "--json"]
        return subprocess.Popen(command, cwd=project, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def runs():
        return json.loads(start("status", "--limit", str(2 * rate * seconds)).communicate()[0])

    start("trust").communicate()
    with start("serve", "--port", "0") as server:
        try:
            web = urlsplit(json.loads(server.stdout.readline())["web"])
            cpu_before = cpu_seconds(server.pid)
            answers, elapsed = asyncio.run(deliver_all(web, rate, seconds))
            cpu = cpu_seconds(server.pid) - cpu_before
        finally:
            server.kill()
    done_in_time = sum(run["status"] == "completed" for run in runs())
    with start("worker") as worker:
        try:
            while any(run["status"] in ("pending", "running", "crashed") for run in runs()):
                time.sleep(1)
        finally:
            worker.terminate()
    results = {run["runId"]: run["result"] for run in runs()}
    lost = sum(results.get(run_id) != number for number, run_id, _ in answers)
    assert not lost and len(results) == rate * seconds, f"{lost} were lost, and there are {len(results)} runs."
    delays = sorted(delay for _, _, delay in answers)
    return {
        "perSecond": round(len(answers) / elapsed),
        "lost": lost,
        "p50Ms": round(1000 * delays[len(delays) // 2], 1),
        "p99Ms": round(1000 * delays[len(delays) * 99 // 100], 1),
        "cpuMsPerRun": round(1000 * cpu / len(results), 2),
        "runs": len(results),
        "doneBeforeTheKill": done_in_time,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=200, help="New deliveries a second.")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--journal", help="An empty PostgreSQL database's URL. The default is a SQLite file.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch).resolve(), arguments.rate, arguments.seconds, arguments.journal)))
