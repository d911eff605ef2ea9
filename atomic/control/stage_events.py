"""The events of stages, each with its stage's number: from a run that is hosted here, or else from the journal."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any

import attrs
import trio

from atomic.actors.core import Overrun
from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host, Hosted
from atomic.control.operations.observation import POLL_INTERVAL, unread
from atomic.journal.state import RunState
from atomic.values.records import Json, to_json

PIECES_A_SECOND, LONGEST_GATHERING = 1000, 0.1
"""Where answers stream faster than this in all, their pieces are gathered for so many seconds, and joined."""


async def live(host: Host, hosted: Hosted, stage: int | None) -> AsyncGenerator[tuple[int, Json], None]:
    feed, run_id = hosted.run.feed, hosted.log.state.run_id
    with feed.subscribe() as events:
        while True:
            history = None if stage is None else await in_thread(host.store.read, run_id, stage)
            if any(_ends_message(each, stage) for each in _drained(events)):  # The history may lack it.
                continue
            missed = feed.so_far(stage)
            if stage is not None and history is not None:
                yield stage, _snapshot(history)
            for index, event in _joined(missed):
                yield index, to_json(event)
            if stage is not None and (queue := await _held_queue(host, hosted.log.state, stage, owned=True)):
                yield stage, queue
            if hosted.released:
                return
            async for first in events:
                batch: list[Any] = [first, *_drained(events)]
                if any(isinstance(item, Overrun) for item in batch):
                    break
                for index, event in _joined(item for item in batch if stage in (None, item[0])):
                    yield index, to_json(event)
                if (pieces := sum(event.tag == "delta" for _, event in batch)) > 1:
                    await trio.sleep(min(LONGEST_GATHERING, pieces / PIECES_A_SECOND))
            else:
                return


async def stored(
    host: Host, state: RunState, stage: int | None, *, follow: bool
) -> AsyncGenerator[tuple[int, Json], None]:
    """Whole messages from the journal, for as long as a process that cannot be reached has the run."""
    known = -1
    while stage is not None:
        owned = (await host.find(state.run_id)).owner and follow
        if len(history := await in_thread(host.store.read, state.run_id, stage)) > known:
            known = len(history)
            yield stage, _snapshot(history)
        if not owned:
            if queue := await _held_queue(host, state, stage, owned=False):
                yield stage, queue
            return
        await trio.sleep(POLL_INTERVAL)


async def _held_queue(host: Host, state: RunState, stage: int, *, owned: bool) -> Json:
    held = await unread(host.store, state, state.nodes[stage], owned=owned)
    steering, later = ([each.text for each in held if each.when == when] for when in ("next_turn", "after"))
    return held and {"type": "queue_update", "steering": steering, "followUp": later}


def _snapshot(history: list[bytes]) -> Json:
    from atomic.agent.conversation import transcript

    return {"type": "snapshot", "entries": to_json(transcript(history))}


def _drained(events: "trio.MemoryReceiveChannel[Any]") -> list[Any]:
    return [events.receive_nowait() for _ in range(events.statistics().current_buffer_used)]


def _joined(items: Iterable[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Each stage's events keep their order, and its pieces that follow one another become one."""
    groups: list[tuple[int, list[Any]]] = []
    latest: dict[int, list[Any]] = {}
    for stage, event in items:
        group = latest.get(stage)
        if group and event.tag == group[0].tag == "delta" and event.kind == group[0].kind:
            group.append(event)
        else:
            latest[stage] = [event]
            groups.append((stage, latest[stage]))
    return [
        (stage, attrs.evolve(group[0], text="".join(each.text for each in group)) if len(group) > 1 else group[0])
        for stage, group in groups
    ]


def _ends_message(item: Any, stage: int | None) -> bool:
    return stage is not None and (isinstance(item, Overrun) or (item[0] == stage and item[1].tag == "message_end"))
