"""What the network's allow-list costs: python benchmarks/sandbox.py

It prints one JSON object. Times are medians of what a list adds to a command in the sandbox: to an agent's first, which
makes the private network as each `ctx.shell` does, and to its later ones. Downloads are by curl, from a server on
loopback in another process: through the proxy as a tunnel, as a plain request, and through a listed port.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from atomic.sandbox.allow_list import Network
from atomic.sandbox.confinement import Sandbox
from atomic.system.processes import Processes
from atomic.values.settings import Settings

MEGABYTES = 200
SERVER = f"""
import socket
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
megabyte = bytes(10**6)
while True:
    with listener.accept()[0] as client:
        client.recv(65536)
        client.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: {MEGABYTES * 10**6}\\r\\n\\r\\n")
        for _ in range({MEGABYTES}):
            client.sendall(megabyte)
"""
ROUTES = {"tunnel": "--noproxy '' --proxytunnel", "plain": "--noproxy ''", "listedPort": ""}


async def added_ms(listed: Callable[[], Awaitable[object]], whole: Callable[[], Awaitable[object]], runs: int) -> float:
    """Return how much longer the first takes than the second. They take turns, so that load slows both alike."""

    async def seconds(command: Callable[[], Awaitable[object]]) -> float:
        start = time.perf_counter()
        await command()
        return time.perf_counter() - start

    return round(1000 * statistics.median([await seconds(listed) - await seconds(whole) for _ in range(runs)]), 1)


async def measure(folder: Path, port: int, runs: int) -> dict[str, float]:
    processes = Processes()
    hosts = ["python", "node", f"localhost:{port}"]

    def sandbox(network: Network) -> Sandbox:
        return Sandbox(Settings.load(folder), folder, network=network)

    async def alone(network: Network, command: str = "true") -> str:
        done = await sandbox(network).run(processes, command, env={})
        if done.exit_code:
            raise SystemExit(done.stderr)
        return done.stdout

    async def next_in(kept: Sandbox) -> None:
        await processes.run(await kept.confine(processes, nursery, "true"), cwd=folder, env=kept.environment())

    sandbox(hosts).require()
    figures = {"firstCommandAddedMs": await added_ms(lambda: alone(hosts), lambda: alone(True), runs)}
    async with trio.open_nursery() as nursery:
        listed, whole = sandbox(hosts), sandbox(True)
        figures["laterCommandAddedMs"] = await added_ms(lambda: next_in(listed), lambda: next_in(whole), runs)
        await listed.aclose()
        await whole.aclose()
        nursery.cancel_scope.cancel()
    for route, options in ROUTES.items():
        curl = f"curl -sSf {options} -o /dev/null -w '%{{speed_download}}' http://127.0.0.1:{port}/"
        speeds = [float(await alone(hosts, curl)) for _ in range(3)]
        figures[f"{route}MegabytesPerSecond"] = round(statistics.median(speeds) / 10**6)
    await processes.aclose()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30, help="How many commands of each kind to time.")
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.clear()
        os.environ.update(HOME=f"{scratch}/home", PATH="/usr/bin:/bin")
        folder = Path(scratch, "project")
        for made in (folder, Path.home()):
            made.mkdir()
        with subprocess.Popen([sys.executable, "-I", "-c", SERVER], stdout=subprocess.PIPE) as server:
            assert server.stdout
            try:
                print(json.dumps(trio.run(measure, folder, int(server.stdout.readline()), runs)))
            finally:
                server.kill()


if __name__ == "__main__":
    main()
