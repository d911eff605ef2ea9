"""Takes a message to its address: a session, a run, or a group of both."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import msgspec
import trio

from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host
from atomic.intercom.errors import Undeliverable
from atomic.intercom.messages import GROUP_PREFIX, Sent, checked_text
from atomic.intercom.storage import SessionStorage
from atomic.journal import addresses, mail
from atomic.journal.events import Posted
from atomic.values.errors import AtomicError, WorkflowRunNotFoundError
from atomic.values.records import Json

Approve = Callable[[str], Awaitable[None]]
"""Is given the id of a run that a message is about to reach, and raises an `AtomicError` to refuse that."""

_EVERY_RUN = 1 << 31


class Runs(Protocol):
    """What Intercom needs of runs, wherever they are hosted."""

    async def post(self, run: str, message: Posted) -> Sent:
        """Add the message to the run that this id, prefix or key names."""

    async def ask_finished_stage(self, asker: str, run_id: str, stage_id: str, text: str) -> str:
        """Reopen the stage's conversation with a question, and return its answer."""


class LocalSessions(Protocol):
    """Is told of the messages that this runtime stores for its own sessions."""

    def announce(self, name: str, cursor: int, message: Posted) -> None:
        """Tell the session that its message is committed."""

    def look_after_commit(self) -> None:
        """Look for messages once what is queued is committed, because a sender will not announce its own."""


class Router:
    """Sends messages. It has no state of its own."""

    def __init__(self, host: Host, storage: SessionStorage, runs: Runs, sessions: LocalSessions) -> None:
        self._host = host
        self._storage = storage
        self._runs = runs
        self._sessions = sessions

    async def send(self, message: Posted, own_run: str | None = None, approve: Approve | None = None) -> Sent:
        """Send the message, and return once it is synced. A message to a group reaches no run but `own_run`, if set."""
        if message.to.startswith(GROUP_PREFIX):
            return await self._send_to_group(message, own_run, approve)
        if approve:
            for run_id in await self.runs_reached(message.to):
                await approve(run_id)
        if message.to.startswith(addresses.PREFIX):
            return await self._runs.post(addresses.parse(message.to).run, message)
        if await self._send_to_session(message.to, message):
            return Sent(message.id, message.to, "sent", f"Sent to {message.to}.")
        text = f"{message.to} is offline, and gets the message when it is back."
        return Sent(message.id, message.to, "queued", text)

    async def runs_reached(self, to: str) -> list[str]:
        """Return the ids of the runs whose stages or subagents a message to this address would reach now."""
        to = checked_text(to.strip(), "address")
        if to.startswith(addresses.PREFIX):
            return [await self._host.resolve(addresses.parse(to).run)]
        if to.startswith(GROUP_PREFIX):
            group, run_ids = await self._resolve_group(to, None)
            sessions = [each for each in await self._storage.mailboxes() if group in each.groups]
        else:
            run_ids = []
            sessions = await self._storage.mailboxes(to)
        return list(dict.fromkeys([*run_ids, *(each.run_id for each in sessions if each.run_id)]))

    async def _send_to_session(self, name: str, message: Posted) -> bool:
        """Store the message, and return whether the session is online."""
        try:
            added = await self._storage.add(name, message)
        except trio.Cancelled:  # The message is committed all the same.
            self._sessions.look_after_commit()
            raise
        if added.cursor and added.owner_id == self._host.owner.id:
            self._sessions.announce(name, added.cursor, message)
        return added.owner_id is not None

    async def _send_to_group(self, message: Posted, own_run: str | None, approve: Approve | None) -> Sent:
        group, run_ids = await self._resolve_group(message.to, own_run)
        states: list[Json] = []

        async def to_run(name: str) -> Sequence[Json]:
            sent = await self.send(msgspec.structs.replace(message, to=f"{name}/**", group=group))
            return sent.delivery_states or [{"name": name, "state": sent.status}]

        async def to_session(name: str) -> Sequence[Json]:
            online = await self._send_to_session(name, message)
            return [{"name": name, "state": "sent" if online else "queued"}]

        async def report(send: Callable[[str], Awaitable[Sequence[Json]]], name: str, run_id: str | None) -> None:
            try:
                if approve and run_id:
                    await approve(run_id)
                states.extend(await send(name))
            except AtomicError as error:
                states.append({"name": name, "state": "skipped", "reason": str(error)})

        sessions = await self._storage.mailboxes()
        async with trio.open_nursery() as nursery:
            for session in sessions:
                if group in session.groups and session.name != message.sender:
                    nursery.start_soon(report, to_session, session.name, session.run_id)
            for run_id in run_ids:
                nursery.start_soon(report, to_run, addresses.PREFIX + run_id, run_id)
        reached = sum(each["state"] != "skipped" for each in states)
        if not reached:
            raise Undeliverable(f"No other session or stage in the group {group[:200]!r} can take a message.")
        return Sent(message.id, message.to, "sent", f"Sent to {reached} of {len(states)} in the group.", tuple(states))

    async def _resolve_group(self, to: str, own_run: str | None) -> tuple[str, list[str]]:
        """Return the group's full name, and the ids of the runs that a message to it goes to."""
        group = to.removeprefix(GROUP_PREFIX)
        if group.startswith(addresses.PREFIX):
            run_id = await self._host.resolve(group.removeprefix(addresses.PREFIX))
            return addresses.PREFIX + run_id, [run_id]
        if own_run:
            return group, [own_run]
        return group, await self._runs_at_work_in(group)

    async def _runs_at_work_in(self, group: str) -> list[str]:
        """Return the ids of the project's runs that have an unfinished stage in the group."""
        host = self._host
        run_ids = []
        for run in await in_thread(host.store.list_runs, host.project, ["running", "waiting", "paused"], _EVERY_RUN):
            if run.status == "waiting" and not run.owner:
                continue
            try:
                state, _ = await host.state_of(run.run_id)
            except WorkflowRunNotFoundError:
                continue
            stages = (node for node in state.nodes if node.start.kind == "stage" and not mail.has_ended(state, node))
            if any(mail.group_of(state, stage) == group for stage in stages):
                run_ids.append(run.run_id)
        return run_ids
