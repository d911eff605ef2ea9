import itertools

import pytest

import atomic
from atomic.testing import Failure, serve_model


async def ask(hook):
    def setup(extension):
        extension.on("provider_headers")(hook)

    settings = {"retry": {"baseDelayMs": 1}}
    async with atomic.open_session(extensions=[setup], settings=settings, storage="memory") as session:
        return (await session.prompt("Hello.")).text


async def test_a_hook_gives_each_attempt_its_own_headers():
    attempts = itertools.count()

    async def tag(event, ctx):
        return {"X-Trace": f"{event.provider} {event.model} {ctx.name} {next(attempts)}", "Authorization": "Gate dummy"}

    with serve_model([Failure(500, "Busy."), "Hi."]) as server:
        server.write_models_json()
        assert await ask(tag) == "Hi."
    assert [(each["x-trace"], each["authorization"]) for each in server.headers] == [
        ("scripted scripted/model chat 0", "Gate dummy"),
        ("scripted scripted/model chat 1", "Gate dummy"),
    ]


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (lambda event, ctx: 1 / 0, "ZeroDivisionError"),
        (lambda event, ctx: ["x"], "The headers from"),
        (lambda event, ctx: {"x": "a\r\nb: c"}, "one line of ASCII"),
    ],
)
async def test_nothing_is_sent_without_the_headers_of_a_hook_that_fails(hook, cause):
    with serve_model(["Hi."]) as server:
        server.write_models_json()
        with pytest.raises(atomic.StageFailed, match=cause):
            await ask(hook)
    assert not server.headers
