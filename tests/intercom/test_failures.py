"""A failure in Intercom stays in Intercom."""

import contextlib
import os

import pytest

import atomic
from atomic import InvalidInput, workflow
from atomic.journal.sqlite import SqliteStore
from atomic.values.errors import WorkflowRunStorageError
from tests.support import eventually, finish, mailbox

NOT_TEXT = os.fsdecode(b"caf\xe9")


@workflow
async def invoice(ctx):
    await ctx.tool("add", abs, -1)
    return (await ctx.receive("paid")).message


class FailingStore(SqliteStore):
    failures = 0
    refuses_writes = False
    away_for = None
    """How many more calls of each way to read mail fail, as in an outage."""

    def _fail_if_away(self, method):
        if self.away_for and self.away_for.get(method):
            self.away_for[method] -= 1
            raise WorkflowRunStorageError("The server is away.")

    def read_mail(self, *arguments):
        self._fail_if_away("read_mail")
        return super().read_mail(*arguments)

    def unread_mail(self, *arguments):
        self._fail_if_away("unread_mail")
        if self.failures:
            self.failures -= 1
            raise RuntimeError("a bug")
        return super().unread_mail(*arguments)

    def write_mail(self, *arguments):
        if self.refuses_writes:
            raise RuntimeError("a bug")
        return super().write_mail(*arguments)


@pytest.fixture
def store(journal):
    with contextlib.closing(FailingStore(str(journal))) as opened:
        yield opened


async def test_the_service_restarts_and_misses_nothing_while_runs_go_on(store, journal):
    problems, got = [], []
    store.failures = 2
    async with (
        atomic.open_runtime(journal=store, on_diagnostic=lambda *problem: problems.append(problem)) as runtime,
        atomic.open_runtime(journal=journal) as other,
    ):
        run = await finish(runtime, invoice)
        async with mailbox(runtime, "ann", got.append) as ann:
            await eventually(lambda: problems)
            await other.send("ann", "From another process.")
            await ann.send(f"workflow:{run.run_id}/paid", "Paid.")
            assert (await runtime.wait(run.run_id)).result == "Paid."
            assert [each.text for each in await eventually(lambda: got)] == ["From another process."]
    assert [(source, "restarted" in text, "a bug" in text) for source, text in problems] == [
        ("intercom", True, True)
    ] * 2


@pytest.mark.parametrize("method", ["unread_mail", "read_mail"])
async def test_messages_arrive_after_an_outage_that_is_longer_than_a_services_restarts(
    store, journal, method, monkeypatch
):
    monkeypatch.setattr("atomic.intercom.storage._RETRY_SECONDS", 0.001, raising=False)
    problems, got = [], []
    store.away_for = {method: 20}
    async with (
        atomic.open_runtime(journal=store, on_diagnostic=lambda *problem: problems.append(problem)) as runtime,
        atomic.open_runtime(journal=journal) as other,
        mailbox(runtime, "ann", got.append),
    ):
        await other.send("ann", "From another process.")
        await eventually(lambda: got or len(problems) > 5)
    assert [each.text for each in got] == ["From another process."]
    assert problems == [("intercom", "The server is away.")]


async def test_a_commit_of_mail_that_fails_is_reported_to_its_sender_and_stops_no_run(store):
    got = []
    async with atomic.open_runtime(journal=store) as runtime, mailbox(runtime, "ann", got.append):
        store.refuses_writes = True
        with pytest.raises(WorkflowRunStorageError, match="a bug"):
            await runtime.send("ann", "Refused.")
        assert (await finish(runtime, invoice)).status == "waiting"
        store.refuses_writes = False
        await runtime.send("ann", "Accepted.")
        assert [each.text for each in await eventually(lambda: got)] == ["Accepted."]


async def test_a_mailbox_whose_reader_fails_starts_again_at_the_same_message(runtime):
    tries = []

    def deliver(message):
        tries.append(message.text)
        if len(tries) == 1:
            raise RuntimeError("a bug")

    async with mailbox(runtime, "ann", deliver):
        for text in "12":
            await runtime.send("ann", text)
        await eventually(lambda: len(tries) == 3)
    assert tries == ["1", "1", "2"]


@pytest.mark.parametrize("to", [NOT_TEXT, f"group:{NOT_TEXT}", f"workflow:{NOT_TEXT}/a", f"group:workflow:{NOT_TEXT}"])
async def test_an_address_that_is_not_valid_text_is_refused_and_the_runtime_goes_on(runtime, to):
    got = []
    async with mailbox(runtime, "ann", got.append) as ann:
        for attempt in (runtime.send(to, "Hello."), ann.ask(to, "Well?"), ann.join(to)):
            with pytest.raises(InvalidInput, match="not valid Unicode"):
                await attempt
        await runtime.acting_as(f"user:{NOT_TEXT}\0").send("ann", NOT_TEXT)
        assert [each.text for each in await eventually(lambda: got)] == ["caf?"]
