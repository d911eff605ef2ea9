"""Intercom over the websocket, with every message synced: python benchmarks/intercom.py

It starts its own `atomic serve` on loopback, in a scratch home, and prints one JSON object. Of the connections, 100
send and 100 receive, one never reads, one sends garbage, and the rest are registered and idle.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.json import decode, encode

PAIRS, PACED_RATE = 100, 450
FLOW = """
from atomic import workflow

@workflow
async def flow(ctx):
    for number in range(200):
        await ctx.tool("step", abs, number)
"""


class Client(asyncio.Protocol):
    """Just enough of a websocket client. A library's takes as much CPU as the server, and would be what is measured."""

    def __init__(self, arrivals):
        self.arrivals, self.calls, self.ids, self.data = arrivals, {}, itertools.count(), b""
        self.opened = asyncio.Event()

    async def open(self, server):
        url = urlsplit(server["url"])
        self.transport, _ = await asyncio.get_running_loop().create_connection(lambda: self, url.hostname, url.port)
        self.transport.write(
            f"GET / HTTP/1.1\r\nHost: {url.netloc}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\n"
            f"Authorization: Bearer {server['token']}\r\n\r\n".encode()
        )
        await asyncio.wait_for(self.opened.wait(), 60)

    def data_received(self, data):
        data = self.data + data
        if not self.opened.is_set() and b"\r\n\r\n" in data:
            data = data.partition(b"\r\n\r\n")[2]
            self.opened.set()
        while self.opened.is_set() and len(data) >= 10:
            start = {126: 4, 127: 10}.get(data[1], 2)
            if (end := start + (int.from_bytes(data[2:start]) or data[1])) > len(data):
                break
            message, data = decode(data[start:end]), data[end:]
            if "method" in message:
                self.arrivals.append((message["params"]["message"], time.perf_counter()))
            elif call := self.calls.pop(message["id"], None):
                call.set_result(message)
        self.data = data

    def send(self, payload, opcode=1):
        """Under 64 KiB, and with a mask of zeros."""
        size = bytes([128 + len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
        self.transport.write(bytes([128 + opcode]) + size + bytes(4) + payload)

    def call(self, method, **params):
        self.calls[number := next(self.ids)] = reply = asyncio.get_running_loop().create_future()
        self.send(encode({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
        return reply


def memory_mb(pid):
    return int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, check=True).stdout) / 1024


def cpu_seconds(pid):
    """On Linux. Unlike a rate, it holds on a machine that is busy with other work."""
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


async def load(server, pid, connections, messages, paced_seconds):
    arrivals, sent, serial = [], {}, itertools.count()

    async def join(name):
        await (client := Client(arrivals)).open(server)
        assert "result" in await client.call("intercom.register", name=name)
        return client

    async def send(index, count, interval):
        due = time.perf_counter() + interval * index / PAIRS
        for _ in range(count):
            if interval:
                await asyncio.sleep(due - time.perf_counter())
                due += interval
            sent[text := f"{next(serial):0200}"] = time.perf_counter()
            assert "result" in await clients[index].call("intercom.send", to=f"c{PAIRS + index}", message=text)

    async def phase(count, interval=0.0):
        first, began = len(arrivals), time.perf_counter()
        await asyncio.gather(*(send(index, max(1, count // PAIRS), interval) for index in range(PAIRS)))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(30):
                while len(arrivals) < len(sent):
                    await asyncio.sleep(0.001)
        delays = sorted(at - sent[text] for text, at in arrivals[first:])
        return len(delays) / (time.perf_counter() - began), delays

    async def babble():
        for frame in itertools.islice(itertools.cycle([b"{", b"\xff\x00", b"[[[[", b'{"method": 1}']), 100_000):
            babbler.send(frame, opcode=2)
            await asyncio.sleep(0.01)

    clients = []
    for start in range(0, connections - 2, 50):
        clients += await asyncio.gather(*(join(f"c{n}") for n in range(start, min(start + 50, connections - 2))))
    deaf, babbler = await join("deaf"), await join("babbler")
    deaf.transport.pause_reading()
    babbling = asyncio.create_task(babble())
    run_id = (await clients[0].call("workflow.run", workflow="flow.py"))["result"]["runId"]
    await phase(messages // 2)
    run = (await clients[0].call("workflow.wait", runId=run_id))["result"]

    before, accepted = memory_mb(pid), 0
    for _ in range(200):  # Until the mailbox is full: some 30 MB, none of which may stay in memory.
        replies = await asyncio.gather(
            *(c.call("intercom.send", to="deaf", message="x" * 25_000) for c in clients[:20])
        )
        accepted += sum("result" in reply for reply in replies)
        if refused := any("error" in reply for reply in replies):
            break
    cpu, own = cpu_seconds(pid), time.process_time()
    rate, _ = await phase(messages)
    cpu, own = cpu_seconds(pid) - cpu, time.process_time() - own
    _, delays = await phase(round(PACED_RATE * paced_seconds), PAIRS / PACED_RATE)
    after = memory_mb(pid)
    babbling.cancel()
    for client in (*clients, deaf, babbler):
        client.transport.abort()
    counts = Counter(text for text, _ in arrivals)
    return {
        "connections": connections,
        "messagesPerSecond": round(rate),
        "serverCpuMsPerMessage": round(1000 * cpu / messages, 3) or None,
        "clientCpuMsPerMessage": round(1000 * own / messages, 3),
        "pacedRate": PACED_RATE,
        "p50Ms": round(1000 * delays[len(delays) // 2], 1),
        "p99Ms": round(1000 * delays[len(delays) * 99 // 100], 1),
        "lost": len(sent.keys() - counts.keys()),
        "repeated": sum(count > 1 for count in counts.values()),
        "deafRefusedAfter": accepted if refused else None,
        "runStatus": run["status"],
        "memoryMb": round(after, 1),
        "memoryGrowthMb": round(after - before, 1),
    }


def measure(connections=1000, messages=10_000, paced_seconds=4.0):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, connections + 200)), hard))
    with tempfile.TemporaryDirectory() as home:
        Path(home, "flow.py").write_text(FLOW)
        words = [sys.executable, "-m", "atomic", "serve", "--port", "0", "--json"]
        environment = {"HOME": home, "PATH": os.defpath}
        with subprocess.Popen(words, cwd=home, env=environment, stdout=subprocess.PIPE) as process:
            try:
                server = json.loads(process.stdout.readline())
                return asyncio.run(load(server, process.pid, max(connections, 2 * PAIRS + 2), messages, paced_seconds))
            finally:
                process.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=1000)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--paced-seconds", type=float, default=4.0)
    print(json.dumps(measure(**vars(parser.parse_args()))))
