import threading

import httpx2
import pytest
import trio

from atomic.models.protocol import ModelFailed
from atomic.testing import Reply, ScriptedModel, ScriptExhausted, call, serve_model, structured
from atomic.values.messages import UserMessage
from tests.models.support import ask, served


async def test_replies_come_in_order_and_running_out_is_a_clear_error():
    model = ScriptedModel([["Look.", call("read", name="a")], structured({"ok": True})])
    first, second = await ask(model), await ask(model)
    assert (first.text, first.stop, first.tool_calls[0].arguments) == ("Look.", "tool_use", '{"name":"a"}')
    assert (second.tool_calls[0].name, second.usage.cost > 0) == ("structured_output", True)
    with pytest.raises(ScriptExhausted, match="after 2 replies, and 'fix' asks"):
        await ask(model, label="fix")
    assert len(model.requests) == 3


async def test_each_stage_goes_through_its_own_replies():
    async def echo(request):
        return request.label

    model = ScriptedModel({"review-*": ["one", "two"], "review-last": echo})
    labels = ["review-a", "review-b", "review-a", "review-last"]
    assert [(await ask(model, label=label)).text for label in labels] == ["one", "one", "two", "review-last"]
    with pytest.raises(ScriptExhausted, match="no replies for 'other'"):
        await ask(model, label="other")


async def test_a_reply_hangs_in_mid_stream_until_released():
    release, shown = trio.Event(), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: ask(ScriptedModel([Reply("Half", hang=release)]), shown=shown))
        await trio.testing.wait_all_tasks_blocked()
        assert (len(shown), len(nursery.child_tasks)) == (1, 1)
        release.set()


async def test_over_http_a_script_is_keyed_by_the_first_prompt():
    async with served({"Review *": ["Fine"]}) as (model, _):
        assert (await ask(model, UserMessage.of("Review a.py"))).text == "Fine"
        with pytest.raises(ModelFailed, match="no replies for 'Hello'"):
            await ask(model)


def test_a_sync_test_gets_a_server_in_a_thread():
    release = threading.Event()
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with serve_model([Reply("Half", hang=release)]) as server, httpx2.Client(base_url=server.url) as client:
        statuses = [client.head("/"), client.get("/v1/models"), client.post("/api/log"), client.post("/v1/messages")]
        assert [response.status_code for response in statuses] == [200, 200, 404, 400]
        with client.stream("POST", "/v1/messages?beta=true", json=body) as response:
            server.wait_for_requests(1)
            release.set()
            assert b"message_stop" in response.read()
    assert server.bodies == [body]


def test_an_error_in_the_script_reaches_the_test():
    with pytest.raises(ZeroDivisionError), serve_model(lambda _: 1 / 0) as server:
        httpx2.post(f"{server.url}/v1/responses", json={"input": "Hi"})
