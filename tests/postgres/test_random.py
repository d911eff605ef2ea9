"""Seeded mixes of work, while connections are cut at any byte and the server crashes."""

import collections
import contextlib
import itertools
import random
import select
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from atomic.journal.postgres import PostgresStore
from atomic.journal.store import EVENTS, Busy, Lease, Write
from atomic.testing.conformance import creation, new_owner

SEEDS, MOVES, CRASHES = range(2), 200, 1
"""Raise them for a longer search."""
LIMITS = {"request": [10_000, 30_000, 100_000], "reply": [10_000, 300_000, 1_000_000]}
"""The most bytes before a cut. Some are generous, or a long read would never get through."""


class Process:
    """Uses a store at random, and remembers what it was told."""

    def __init__(self, store, seed, runs):
        self.store, self.owner, self.dice, self.runs = store, new_owner(), random.Random(seed), runs
        self.held, self.keys, self.posted, self.collected = [], [], [], []
        self.rows, self.synced = collections.defaultdict(list), collections.Counter()
        self.names = (f"{self.owner.id} {number}" for number in itertools.count())

    def play(self, moves):
        kinds = [self.append] * 16 + [self.create, self.release, self.take, self.post, self.collect, self.displace]
        for _ in range(moves):
            self.dice.choice(kinds)()
        self.commit([Write(lease) for lease in self.held], sync=True)

    def commit(self, writes, *, sync):
        def go(waiting):
            return self.store.write(writes, sync=sync, wait=waiting)

        waiting, refused = self.dice.random() < 0.2, None if writes else {}
        while refused is None:
            try:
                refused = go(waiting)
            except Busy as busy:
                go, waiting = busy.resume, busy.socket is None
                waiting or select.select([busy.socket], [], [])
        for write in writes:
            lease, refusal = write.lease, refused.get(write.lease.run_id)
            if not refusal:
                self.rows[lease] += [body for _, body in write.rows]
                if sync or write.release is not None:
                    self.synced[lease] = len(self.rows[lease])
            if lease in self.held and (refusal == "displaced" or (write.release is not None and not refusal)):
                self.held.remove(lease)
        return refused

    def some_rows(self):
        sizes = self.dice.choices([0, 10, 200], k=self.dice.randint(1, 3))
        return [(EVENTS, next(self.names).encode() + b" " * size) for size in sizes]

    def append(self):
        leases = self.held[-1:] if self.dice.random() < 0.7 else self.held[:4]
        self.commit([Write(lease, self.some_rows()) for lease in leases], sync=self.dice.random() < 0.5)

    def create(self):
        key, queued = str(self.dice.randrange(20)), self.dice.random() < 0.5
        write = creation(self.owner, key=key, release=b"" if queued else None)
        others = [Write(lease, self.some_rows()) for lease in self.held[:2]]
        if write.lease.run_id not in self.commit([*others, write], sync=True):
            self.keys.append(key)
            self.runs.append(write.lease.run_id)
            self.held += [] if queued else [write.lease]

    def release(self):
        self.commit([Write(lease, release=b"") for lease in self.held[:1]], sync=False)

    def take(self):
        for lease, _, events in self.store.take(self.owner, "/p", 2, ()):
            assert events[0] == b"0"
            self.held = [*(each for each in self.held if each.run_id != lease.run_id), lease]

    def displace(self):
        """As if a run's owner had been frozen for longer than its lease."""
        for run_id in self.runs[self.dice.randrange(20) :][:1]:
            self.store._transact(
                lambda r=run_id: self.store._change("update runs set owner = null where run_id = ?", r)
            )
            if isinstance(lease := self.store.claim(run_id, self.owner), Lease):
                self.held = [*(each for each in self.held if each.run_id != run_id), lease]

    def post(self):
        for run in self.store.list_runs("/p", None, 20)[self.dice.randrange(10) :][:1]:
            if run.owner and self.store.post(letter := next(self.names), run.run_id, run.owner, b"1"):
                self.posted.append(letter)

    def collect(self):
        self.collected += [letter for letter, _ in self.store.collect(self.owner)]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_journal_has_what_was_acknowledged_once_and_in_order(postgres, network, store, seed, monkeypatch):
    monkeypatch.setattr("atomic.journal.postgres.commits.LEASE_PROOF_SECONDS", 600)
    dice, runs = random.Random(seed), []
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        stores = [stack.enter_context(contextlib.closing(PostgresStore(network.url, 600))) for _ in range(3)]
        processes = [Process(each, dice.random(), runs) for each in stores]

        network.allowance = lambda way: dice.randrange(1, dice.choice(LIMITS[way]))
        network.cut()
        plays = [pool.submit(process.play, MOVES) for process in processes]
        for _ in range(CRASHES):
            wait(plays, 0.2 + dice.random() / 2)
            postgres.crash()
            postgres.start()
        for play in plays:
            play.result()
        for process in processes:
            process.collect()
            has = {run.run_id for run in store.list_runs("/p", None, 100) if run.owner == process.owner}
            assert has <= {lease.run_id for lease in process.held}

    assert sorted(key for each in processes for key in each.keys) == sorted(run.key for run in store.scan("/p", 0, 99))
    posted, collected = ([x for each in processes for x in getattr(each, name)] for name in ("posted", "collected"))
    assert sorted(posted) == sorted(collected)
    leases = sorted(((lease, each) for each in processes for lease in each.rows), key=lambda pair: pair[0].fence)
    for run_id in runs:
        stored, expected = store.read(run_id), []
        for lease, process in (pair for pair in leases if pair[0].run_id == run_id):
            rows, safe = process.rows[lease], process.synced[lease]  # A replaced owner's last starts may be missing.
            expected += rows[:safe] + list(itertools.takewhile(stored.__contains__, rows[safe:]))
        assert stored == expected
