import asyncio
import threading

import pytest

import atomic
from atomic.testing import ScriptedModel, call


def test_a_session_is_used_from_asyncio_and_calls_back_on_its_loop():
    model = ScriptedModel([call("ask_user_question", questions=[{"question": "Where?"}]), "There.", "Again."])
    threads = set()

    async def human(question):
        threads.add(threading.current_thread())
        return ["Here"]

    async def main():
        async with atomic.aio.open_session(model=model, human_input=human) as session:
            session.subscribe(lambda event: threads.add(threading.current_thread()))
            assert (await session.prompt("Ask.")).text == "There."
            with session.events() as events:
                await session.submit("More.")
                while (await events.receive()).tag != "idle":
                    pass
            assert session.transcript()[-1].text == "Again."
            assert [info.id for info in await session.library.list()] == [session.id]
            assert await session.workflows.list_runs() == []
        with pytest.raises(atomic.WorkflowRunControlUnavailableError):
            session.transcript()

    asyncio.run(main())
    assert threads == {threading.current_thread()}
    assert "Here" in model.requests[1].messages[-1].text
