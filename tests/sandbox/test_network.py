"""The allow-list at work, against servers on loopback. Names come from a stand-in for DNS."""

import base64
import socket
import sys

import pytest
import trio

import atomic
from atomic import workflow
from atomic.sandbox import confinement
from atomic.testing import ScriptedModel, call
from tests.agent.tools.coding_support import tools_in
from tests.sandbox.servers import BUBBLEWRAP, Handler, web_server
from tests.support import finish

pytestmark = BUBBLEWRAP
CURL = "curl -sS --max-time 30"


def send_to_proxy(text):
    """Return a command that sends this in one write, since the proxy may hang up before a second."""
    return f"printf '{text}' > sent; exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; cat sent >&3; cat <&3"


async def test_the_shell_reaches_listed_hosts_and_is_told_of_the_others(project, listed, unlisted, dns):
    dns.names = {"api.test": ["127.0.0.1"]}
    named = f"http://api.test:{listed.port}"
    async with tools_in(project, network=[listed.entry, f"api.test:{listed.port}"]) as tools:
        commands = [f"{listed.url}/direct", f"'{named}/a?b=1' {named}/second", f"-p {named}/tunnel"]
        commands.append(f"--data-binary @<(yes | head -c 900000) {named}/post")
        assert (await tools.ok("bash", command="; ".join(f"{CURL} {each}" for each in commands))).splitlines() == [
            *("served GET /direct 0", "served GET /a?b=1 0", "served GET /second 0"),
            *("served GET /tunnel 0", "served POST /post 900000"),
        ]
        told = await tools.error("bash", command=f"{CURL} -p http://api.test:{unlisted.port}")
        assert f'add "api.test:{unlisted.port}" to the setting sandbox.network' in told
        assert "sandbox.network" in await tools.error("bash", command=f"{CURL} {unlisted.url}")
        interfaces = await tools.ok("bash", command="tail -n +3 /proc/net/dev | cut -d: -f1")
    assert (unlisted.requests, interfaces.split()) == ([], ["lo"])


async def test_a_server_that_one_command_starts_is_there_for_the_next_and_for_nobody_else(project, unlisted):
    (project / "page").write_text("mine")
    serve = f"{sys.executable} -Im http.server -b 127.0.0.1 {unlisted.port}"
    async with tools_in(project, network=[]) as tools:
        await tools.ok("bash", command=serve, background=True)
        fetch = f"until curl -s localhost:{unlisted.port}/page; do sleep 0.02; done"
        assert await tools.ok("bash", command=fetch) == "mine"
    assert unlisted.requests == []


async def test_rubbish_ends_only_its_own_connection(project, listed):
    rubbish = [r"\0\xff\r\n\r\n", r"GET / HTTP/1.0\r\n\r\n", r"CONNECT [:99999 HTTP/1.0\r\n\r\n"]
    async with tools_in(project, network=[listed.entry]) as tools:
        script = "; ".join(map(send_to_proxy, rubbish))
        assert "served" in await tools.ok("bash", command=f"{script}; {CURL} --noproxy '' {listed.url}")


class UsersProxy(Handler):
    def do_CONNECT(self):
        self.server.requests.append(f"{self.requestline}\n{self.headers}")
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")


async def test_the_users_own_proxy_carries_what_is_listed_and_nothing_else(project, dns, monkeypatch):
    two_requests = r"GET http://api.test/1 HTTP/1.1\r\nHost: evil.test\r\n\r\nGET http://evil.test/ HTTP/1.1\r\n\r\n"
    with web_server(UsersProxy) as proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://me:dummy%2Fword@127.0.0.1:{proxy.port}")
        async with tools_in(project, network=["api.test"]) as tools:
            script = f"{CURL} http://api.test/a; {CURL} -p http://api.test/b; {CURL} http://evil.test; env"
            script += f"; {send_to_proxy(two_requests)}"
            output = await tools.ok("bash", command=script)
    assert output.startswith("served GET http://api.test/a 0\nserved GET /b 0\nThe sandbox refused evil.test")
    assert base64.b64encode(b"me:dummy/word").decode() in proxy.requests[0]
    assert proxy.requests[1].startswith("CONNECT api.test:80")
    assert "evil" not in str(proxy.requests)
    assert "me:" not in output


async def test_the_users_proxy_may_speak_socks(project, dns, monkeypatch, nursery):
    heard = []

    async def socks(stream):
        for reply in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6), b"HTTP/1.0 200 OK\r\n\r\nthrough socks"):
            heard.append(await stream.receive_some())
            await stream.send_all(reply)

    listener = trio.SocketListener(trio.socket.from_stdlib_socket(socket.create_server(("127.0.0.1", 0))))
    await nursery.start(trio.serve_listeners, socks, [listener])
    monkeypatch.setenv("ALL_PROXY", f"socks5h://me:dummy@127.0.0.1:{listener.socket.getsockname()[1]}")
    async with tools_in(project, network=["api.test"]) as tools:
        assert await tools.ok("bash", command=f"{CURL} http://api.test/") == "through socks"
    assert heard[1:3] == [b"\1\2me\5dummy", b"\5\1\0\3\x08api.test\0P"]


async def test_a_shell_step_has_its_own_list_and_its_refusals_are_in_the_status(runtime, listed, unlisted):
    @workflow
    async def check(ctx):
        command = f"{CURL} {listed.url}; {CURL} --noproxy '' {unlisted.url} {unlisted.url}"
        return (await ctx.shell("check", command, network=[listed.entry])).stdout

    run = await finish(runtime, check)
    assert run.result.startswith("served GET / 0\nThe sandbox refused")
    [warning] = run.warnings
    assert f'add "127.0.0.1:{unlisted.port}" to the setting sandbox.network' in warning


@pytest.mark.parametrize(
    ("offered", "options", "words"),
    [
        ("landlock", {"network": ["python"]}, "needs Linux and bubblewrap"),
        ("seatbelt", {"network": []}, "needs Linux and bubblewrap"),
        (None, {"network": False}, "cannot be turned off"),
        ("bubblewrap", {"network": ["python"], "sandbox": False}, "sandbox"),
        ("bubblewrap", {"network": "python"}, "network"),
    ],
)
@pytest.mark.parametrize("step", ["task", "shell"])
async def test_a_network_that_cannot_be_enforced_is_refused(
    journal, project, monkeypatch, offered, options, words, step
):
    monkeypatch.setattr(confinement, "mechanism", lambda: offered)

    @workflow
    async def work(ctx):
        await getattr(ctx, step)("work", "touch ran", **options)

    model = ScriptedModel([call("bash", command="touch ran"), "Done."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, work)
    assert (run.status, (project / "ran").exists()) == ("failed", False)
    assert words in run.error.message
