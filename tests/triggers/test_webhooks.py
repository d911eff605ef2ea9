import json
from pathlib import Path
from urllib.parse import urlencode

import pytest
import trio

from atomic import Issues, Launch, Poll, Webhook, workflow
from atomic.sandbox.environment import AgentEnvironment
from atomic.values.errors import InvalidDefinition
from atomic.values.settings import agent_dir, set_trusted
from tests.support import file_effects, until, write_workflow
from tests.triggers.support import SECRET, hook, serving, signature


@workflow(on=[hook()])
async def echo(ctx, text: str = "") -> str:
    return text


async def test_only_a_sender_with_the_secret_starts_a_run(journal):
    body = json.dumps({"inputs": {"text": "héllo"}}).encode()
    async with serving(journal, echo) as server:
        wrong = [{}, signature(body, "other"), signature(body + b" "), {"Authorization": "Bearer other"}]
        for headers in [*wrong, {"X-Hub-Signature-256": b"sha256=\xff"}, {"Authorization": "Bearer"}]:
            assert (await server.client.post("/hooks/go", content=body, headers=headers)).status_code == 401
        assert (await server.client.get("/hooks/go")).status_code == 405
        assert (await server.post(body, "other")).status_code == 404
        assert (await server.post(body, headers={"Host": "rebound.example"})).status_code == 400
        assert not await server.runtime.list_runs()

        for headers in (signature(body), {"Authorization": f"Bearer {SECRET}"}):
            reply = await server.client.post("/hooks/go", content=body, headers=headers)
            assert reply.status_code == 202
            assert (await server.runtime.wait(reply.json()["runId"])).result == "héllo"
        assert "SHARED_WORD" in AgentEnvironment.with_secrets().withheld


async def test_a_key_is_one_run_across_redeliveries_servers_and_restarts(journal):
    ids = []

    async def deliver(server):
        ids.append(await server.start({"text": str(len(ids))}, key="alert-1"))

    async with serving(journal, echo) as first, serving(journal, echo) as second, trio.open_nursery() as nursery:
        for server in (first, second) * 4:
            nursery.start_soon(deliver, server)
    async with serving(journal, echo) as server:
        await deliver(server)
        assert [run.run_id for run in await server.runtime.list_runs()] == list(set(ids))

        replies = [await server.post({"inputs": {}}, headers={"X-GitHub-Delivery": each}) for each in "aab"]
        one, again, other = (reply.json()["runId"] for reply in replies)
        assert one == again != other


async def test_gitea_s_redelivery_is_one_run_although_it_has_a_new_id(journal):
    async with serving(journal, echo) as server:
        ids = []
        for number, text in enumerate("aab"):
            headers = dict.fromkeys(["X-Gitea-Delivery", "X-GitHub-Delivery"], str(number))
            ids.append((await server.post({"inputs": {"text": text}}, headers=headers)).json()["runId"])
        assert ids[0] == ids[1] != ids[2]


async def test_a_bad_delivery_is_told_why_and_starts_nothing(journal):
    async with serving(journal, echo) as server:
        for data, status, words in [
            (b"{", 400, "not JSON"),
            (b"[" * 100_000, 400, "not JSON"),
            ({"inputs": {"text": 1}}, 422, "text"),
            ({"inputs": {}, "key": "\ud800"}, 422, "Unicode"),
            ({"inputs": {}, "key": 7}, 500, "key must be text"),
            ({"surprise": 1}, 500, "TypeError"),
        ]:
            reply = await server.post(data)
            assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text
        ignored = await server.post(None)
        assert (ignored.status_code, ignored.json()) == (200, {"runId": None})
        assert not await server.runtime.list_runs()
        assert any("TypeError" in problem for problem in server.problems)


async def test_an_async_function_gets_a_form_s_json_and_the_headers_without_the_secret(journal):
    async def judge(event):
        return Launch(
            {"text": f"{event.body['n']} {event.headers['X-GitHub-Event']} {'authorization' in event.headers}"}
        )

    flow = workflow(name="flow", on=[Webhook("go", judge, secret="SHARED_WORD")])(echo.function)
    headers = {"X-GitHub-Event": "push", "Content-Type": "application/x-www-form-urlencoded", "Authorization": "x"}
    async with serving(journal, flow) as server:
        reply = await server.post(urlencode({"payload": '{"n": 3}'}).encode(), headers=headers)
        assert (await server.runtime.wait(reply.json()["runId"])).result == "3 push False"


async def test_a_webhook_without_its_secret_or_without_trust_starts_nothing(journal, monkeypatch):
    async with serving(journal, echo) as server:
        set_trusted(Path.cwd(), False)
        assert (await server.post({"inputs": {}})).status_code == 503
    Path(".atomic/workflows").mkdir(parents=True)
    async with serving(journal, echo) as server:
        assert (await server.post({"inputs": {}})).status_code == 404
        assert "atomic trust" in server.problems[0]
    set_trusted(Path.cwd(), True)
    monkeypatch.setenv("SHARED_WORD", "")
    async with serving(journal, echo) as server:
        assert (await server.post(b"{}", headers=signature(b"{}", ""))).status_code == 503
        assert any("SHARED_WORD is not set" in problem for problem in server.problems)
        assert not await server.runtime.list_runs()


ALERTS = """
@workflow(on=[atomic.Webhook("go", lambda event: atomic.Launch(**event.body), secret="SHARED_WORD")])
async def alerts(ctx, word: str = "none"):
    await ctx.tool("act", effect, word)
"""


async def test_a_workflow_from_outside_the_project_is_triggered_only_if_the_settings_enable_it(journal):
    (agent_dir() / "workflows").mkdir()
    write_workflow(ALERTS, agent_dir() / "workflows/alerts.py")
    async with serving(journal) as server:
        assert (await server.post({})).status_code == 404
    async with serving(journal, settings={"triggers": {"enable": ["alerts", "alert"]}}) as server:
        assert (await server.finish()).status == "completed"
        assert any("'alert', which is no workflow" in problem for problem in server.problems)


def test_a_delivery_that_was_answered_outlasts_a_kill_of_the_server(cli):
    import httpx2

    Path(".atomic/workflows").mkdir(parents=True)
    Path(".atomic/settings.json").write_text('{"sandbox": false}')
    write_workflow(ALERTS, ".atomic/workflows/alerts.py")
    body = b'{"inputs": {"word": "once"}, "key": "k"}'
    ids = set()
    for is_last in (False, True):
        server = cli.start("serve", "--port", "0", "--json")
        web = json.loads(server.stdout.readline())["web"]
        ids.add(httpx2.post(f"{web}/hooks/go", content=body, headers=signature(body), timeout=100).json()["runId"])
        if is_last:
            until(file_effects)
        server.kill()
        assert "cannot confine triggered runs" in server.communicate()[1]
    assert len(ids) == 1


@pytest.mark.parametrize(
    ("on", "words"),
    [
        (hook(), "takes a list"),
        ([hook("a/b")], "no webhook name"),
        ([Webhook("go", print, secret=SECRET)], "names of environment variables"),
        ([Webhook("go", print, secret=None)], "names of environment variables"),
        ([hook(network=["http://a/b"])], "network"),
        ([Poll(print, every=0)], "every"),
        ([Poll("print")], "function"),
        ([Issues("")], "label"),
    ],
)
def test_a_wrong_trigger_is_refused_where_it_is_written(on, words):
    with pytest.raises(InvalidDefinition, match=words) as raised:
        workflow(on=on)(echo.function)
    assert SECRET not in str(raised.value)


async def test_a_sender_whose_body_is_not_read_is_told_not_to_use_that_connection_again(journal):
    async with serving(journal, echo) as server:
        refused, taken = await server.client.post("/hooks/go", content=b"{}"), await server.post({})
    assert (refused.status_code, refused.headers["connection"]) == (401, "close")
    assert "connection" not in taken.headers
