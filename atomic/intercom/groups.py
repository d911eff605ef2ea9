"""`group:NAME`: a message to the sessions and the stages of a group."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host
from atomic.control.operations.messaging import Sent
from atomic.intercom.letters import Undeliverable
from atomic.journal import addresses, mail
from atomic.journal.events import Posted
from atomic.values.errors import AtomicError, WorkflowRunNotFoundError
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.intercom.exchange import Exchange


async def broadcast(exchange: "Exchange", letter: Posted, own_run: str | None) -> Sent:
    """A stage's message stays within `own_run`."""
    office, group = await exchange.office(), letter.to.removeprefix("group:")
    if group.startswith(addresses.PREFIX):
        own_run = await exchange.host.resolve(group.removeprefix(addresses.PREFIX))
        group = addresses.PREFIX + own_run
    runs = [own_run] if own_run else await _runs_at_work_in(exchange.host, group)
    states: list[Json] = []

    async def to_run(name: str) -> Sequence[Json]:
        sent = await exchange.route(attrs.evolve(letter, to=f"{name}/**", group=group))
        return sent.delivery_states or [{"name": name, "state": sent.status}]

    async def to_session(name: str) -> Sequence[Json]:
        return [{"name": name, "state": "sent" if await office.store(name, letter) else "queued"}]

    async def report(send: Callable[[str], Awaitable[Sequence[Json]]], name: str) -> None:
        try:
            states.extend(await send(name))
        except AtomicError as error:
            states.append({"name": name, "state": "skipped", "reason": str(error)})

    async with trio.open_nursery() as nursery:
        for each in office.sessions():
            if group in each.groups and each.name != letter.sender:
                nursery.start_soon(report, to_session, each.name)
        for run_id in runs:
            nursery.start_soon(report, to_run, addresses.PREFIX + run_id)
    if not (reached := sum(each["state"] != "skipped" for each in states)):
        raise Undeliverable(f"No other session or stage in the group {group[:200]!r} can take a message.")
    return Sent(letter.id, letter.to, "sent", f"Sent to {reached} of {len(states)} in the group.", tuple(states))


async def _runs_at_work_in(host: Host, group: str) -> list[str]:
    """The project's runs that have an unfinished stage in the group."""
    found = []
    for run in await in_thread(host.store.list_runs, host.project, ["running", "waiting", "paused"], 1 << 31):
        if run.owner or run.status != "waiting":
            try:
                state, _ = await host.state_of(run.run_id)
            except WorkflowRunNotFoundError:
                continue
            stages = (node for node in state.nodes if node.start.kind == "stage" and not mail.has_ended(state, node))
            found += [run.run_id] * any(mail.group_of(state, node) == group for node in stages)
    return found
