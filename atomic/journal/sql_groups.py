"""The queues in which the runs of a group take turns. A run has a row from its creation until it ends or fails."""

from atomic.journal.leases import Execute

JOIN = "insert into group_queue (name, run_id, has_turn) values (?, ?, 0)"
LEAVE = (
    "delete from group_queue where run_id = (select run_id from runs where run_id = ? and fence = ? and owner is null)"
)
"""It follows a release, and does nothing if that was refused."""

_HAS_TURN = "select run_id from group_queue as other where other.name = mine.name and other.has_turn = 1"
_CAME_FIRST = "select run_id from group_queue as other where other.name = mine.name and other.id < mine.id"
NONE_AHEAD = (
    "not exists (select 1 from group_queue as mine where mine.run_id = runs.run_id and mine.has_turn = 0"
    f" and runs.status = 'pending' and (exists ({_CAME_FIRST}) or exists ({_HAS_TURN})))"
)
"""A test of a row of `runs`. It only spares workers useless claims, since `take_turn` decides."""

_LOCK = "insert into locks (id) values ('groups') on conflict (id) do update set id = excluded.id"
_AHEAD = (
    f"select coalesce(({_HAS_TURN}), ({_CAME_FIRST} order by other.id limit 1))"
    " from group_queue as mine where run_id = ? and has_turn = 0"
)


def take_turn(execute: Execute, run_id: str, group: str) -> str | None:
    """Do as `Store.take_turn` says, in the open transaction."""
    execute(_LOCK, ())
    execute(f"{JOIN} on conflict do nothing", (group, run_id))
    for (ahead,) in execute(_AHEAD, (run_id,)).fetchall():
        if ahead:
            return str(ahead)
    execute("update group_queue set has_turn = 1 where run_id = ?", (run_id,))
    return None
