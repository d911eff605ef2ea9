from pathlib import Path
from urllib.parse import urlsplit

import trio

import atomic
from atomic import Launch, Poll, Webhook, workflow
from atomic.control.opening import Dependencies
from atomic.values import limits
from atomic.web import webhooks
from tests.limits.support import babble, limit
from tests.support import eventually
from tests.triggers.support import hook, serving, trusted  # noqa: F401
from tests.web.support import Served


@workflow(on=[hook()])
async def asks(ctx, text: str = ""):
    await ctx.ui.confirm("Go?")


async def begin_delivery(server, length, path="/hooks/go"):
    address = urlsplit(str(server.client.base_url))
    stream = await trio.open_tcp_stream(address.hostname, address.port)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Hub-Signature-256: x\r\nContent-Length: {length}\r\n\r\n"
    await stream.send_all(head.encode())
    return stream


@limit("A [webhook's]", "WEBHOOK_BODY_BYTES")
async def test_an_endless_body_is_refused(journal, nursery):
    async with serving(journal, asks) as server:
        stream = await begin_delivery(server, 2**40)
        nursery.start_soon(babble, stream)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 413")
        assert (await server.post(b"null".ljust(limits.WEBHOOK_BODY_BYTES))).status_code == 200
        assert (await server.post(b"null".ljust(limits.WEBHOOK_BODY_BYTES + 1))).status_code == 413


@limit("The time for that body", "WEBHOOK_SECONDS")
async def test_a_slow_body_or_function_is_given_up(journal, lower):
    lower(0.05)
    stuck = Webhook("stuck", lambda _: trio.sleep_forever(), secret="SHARED_WORD")
    async with serving(journal, workflow(on=[hook(), stuck])(asks.function)) as server:
        async with await begin_delivery(server, 10) as stream:
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 408")
        assert "0.05 seconds" in (await server.post({}, "stuck")).json()["error"]


@limit("Signed deliveries", "WEBHOOKS_PER_SECOND")
async def test_a_flood_is_told_to_come_back_and_strangers_do_not_count(journal, lower, monkeypatch):
    lower(2)
    monkeypatch.setattr(webhooks, "_WINDOW_SECONDS", 1000)
    async with serving(journal, asks) as server:
        assert [(await server.client.post("/hooks/go")).status_code for _ in range(3)] == [401] * 3
        replies = [await server.post(None) for _ in range(3)]
    assert [each.status_code for each in replies] == [200, 200, 429] and replies[-1].headers["retry-after"] == "1"


@limit("Queued runs", "QUEUED_RUNS")
async def test_a_full_queue_refuses_new_runs_and_still_knows_the_old(journal, lower):
    async with serving(journal, asks) as server:
        await server.finish(group="one")
        queued = await server.start(key="queued", group="one")
    lower(1)
    async with serving(journal, asks) as server:
        reply = await server.post({"key": "new"})
        assert reply.status_code == 503 and "queued runs" in reply.json()["error"]
        assert await server.start(key="queued") == queued


@limit("One call of a poll's", "POLL_SECONDS")
async def test_a_poll_that_hangs_is_made_again(journal, lower, effects):
    lower(0.05)

    async def look():
        effects.append("looked")
        if len(effects) == 1:
            await trio.sleep_forever()
        return [Launch()]

    async with serving(journal, workflow(on=[Poll(look, every=0.05)])(asks.function)) as server:
        await eventually(server.runtime.list_runs)
        assert any("took more than" in problem for problem in server.problems)


@limit("The time for a [notifier]", "NOTIFIER_SECONDS")
async def test_a_notifier_that_hangs_has_failed(journal, lower):
    lower(0.05)
    problems = []
    settings = {"notify": [{"command": ["sleep", "1000"]}]}
    await atomic.run(asks, journal=journal, settings=settings, on_diagnostic=lambda _, text: problems.append(text))
    assert "did not answer within" in problems[0]


@limit("Retries of a notice", "NOTICE_AGE_SECONDS")
async def test_an_old_notice_is_dropped(journal):
    options = {"journal": journal, "settings": {"notify": [{"command": ["sh", "-c", "cat >> up/notices"]}]}}
    await atomic.run(asks, dependencies=Dependencies(lambda: 1000.0), **options)
    Path("up").mkdir()
    new = await atomic.run(asks, dependencies=Dependencies(lambda: 1001.0 + limits.NOTICE_AGE_SECONDS), **options)
    (line,) = Path("up/notices").read_text().splitlines()
    assert new.run_id in line


@limit("The life of a [question's link]", "LINK_SECONDS")
def test_an_old_link_is_dead_and_its_question_stays_open(journal):
    with Served().open(journal) as served:
        run = served.finish(asks)
        link = served.next_link()
        for age, status in ((limits.LINK_SECONDS - 600, 200), (limits.LINK_SECONDS, 410)):
            served.seconds_ahead = age
            assert served.client.get(link).status_code == status
        assert served.get_run(run.run_id).awaiting_input


@limit("A form that a page posts", "FORM_BYTES")
async def test_an_endless_form_is_refused(journal, nursery):
    async with serving(journal) as server:
        stream = await begin_delivery(server, 2**40, "/answer/any")
        nursery.start_soon(babble, stream)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 413")
        nursery.cancel_scope.cancel()
