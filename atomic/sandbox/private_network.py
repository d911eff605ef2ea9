"""A network namespace for one agent's commands. It has only a loopback, on which Atomic listens as their proxy.

All of the agent's commands join the same one, so a server that one of them starts is there for the next. Atomic keeps
it alive by holding its descriptors, so it needs no process and ends when Atomic does.
"""

import contextlib
import functools
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence

import attrs
import trio

from atomic.sandbox import network_setup
from atomic.sandbox.allow_list import AllowList, HostRefused
from atomic.sandbox.policy import SandboxUnavailable
from atomic.sandbox.proxy import Proxy
from atomic.system.processes import system_program

_MOST_CONNECTIONS = 128
"""More of them wait their turn, so that one agent cannot use up Atomic's descriptors."""
_PROXY_VARIABLES = (
    *("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"),
    # These win over a proxy in the tool's own settings file, which cannot be reached from here.
    *("PIP_PROXY", "npm_config_proxy", "npm_config_https_proxy", "CARGO_HTTP_PROXY"),
    *("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
)
_OWN_HOSTS = "localhost,127.0.0.1,::1,0.0.0.0"


@attrs.frozen
class PrivateNetwork:
    """This tells a command how to join the network, and how to find its proxy."""

    prefix: Sequence[str]
    """The words to put before bubblewrap's."""
    proxy_port: int

    def variables(self, given: dict[str, str]) -> dict[str, str]:
        """Return the variables that lead programs to the proxy, to add to those that a command is given."""
        java = [
            f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={self.proxy_port}" for scheme in ("http", "https")
        ]
        java.append("-Daether.connector.http.useSystemProperties=true")  # Maven 3.9 otherwise ignores them.
        return {
            **dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{self.proxy_port}"),
            **dict.fromkeys(("no_proxy", "NO_PROXY", "npm_config_noproxy"), _OWN_HOSTS),
            "NODE_USE_ENV_PROXY": "1",
            "JAVA_TOOL_OPTIONS": " ".join([given.get("JAVA_TOOL_OPTIONS", ""), *java]).strip(),
        }


async def serve_private_network(
    allowed: AllowList,
    on_refusal: Callable[[HostRefused], None],
    task_status: trio.TaskStatus[PrivateNetwork] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Make a private network, give it to `nursery.start`, and serve it until cancelled.

    Raises `SandboxUnavailable` if it cannot be made.
    """
    with contextlib.ExitStack() as held:
        descriptors = await trio.to_thread.run_sync(_make_network, allowed.local_ports, held)
        user, network = (f"/proc/{os.getpid()}/fd/{descriptor}" for descriptor in descriptors[:2])
        listener, *local = (held.enter_context(_listener_at(descriptor)) for descriptor in descriptors[2:])
        proxy = Proxy(allowed, on_refusal)
        places = trio.Semaphore(_MOST_CONNECTIONS)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_accept, listener, proxy.serve, places)
            for each in local:
                nursery.start_soon(_accept, each, functools.partial(proxy.forward_local, each.getsockname()[1]), places)
            prefix = [system_program("nsenter"), f"-U{user}", f"-n{network}", "--preserve-credentials", "--"]
            task_status.started(PrivateNetwork(prefix, listener.getsockname()[1]))


def _listener_at(descriptor: int) -> trio.socket.SocketType:
    return trio.socket.socket(fileno=os.dup(descriptor))


def _make_network(ports: Sequence[int], held: contextlib.ExitStack) -> list[int]:
    """Return the descriptors that `network_setup` sends, which `held` will close."""
    command = [system_program("bwrap"), "--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]
    command += ["--cap-drop", "ALL", "--cap-add", "CAP_NET_BIND_SERVICE", "--"]
    command += [sys.executable, "-I", "-S", network_setup.__file__, *map(str, ports)]
    descriptors = []
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            setup = subprocess.Popen(command, stdin=theirs.fileno(), stderr=subprocess.PIPE, cwd="/")
        while received := socket.recv_fds(ours, 1, 1)[1]:
            os.set_inheritable(received[0], False)
            held.callback(os.close, received[0])
            descriptors += received
    _, errors = setup.communicate()
    if setup.returncode:
        raise SandboxUnavailable(f"The network for the allow-list could not be made: {errors.decode(errors='replace')}")
    return descriptors


async def _accept(
    socket: trio.socket.SocketType, serve: Callable[[trio.SocketStream], Awaitable[None]], places: trio.Semaphore
) -> None:
    """Serve each connection in a task of its own, while there is a place for it."""

    async def serve_in_place(client: trio.SocketStream) -> None:
        try:
            await serve(client)
        finally:
            places.release()

    listener = trio.SocketListener(socket)
    async with trio.open_nursery() as nursery:
        while True:
            await trio.lowlevel.wait_readable(socket)
            await places.acquire()
            try:
                nursery.start_soon(serve_in_place, await listener.accept())
            except OSError:  # Out of descriptors, for now.
                places.release()
                await trio.sleep(0.1)
