"""Threads that are not counted against Trio's shared limit, which users' code may use up."""

from typing import cast

import trio


class _Unlimited:
    """A limiter that always has room. A real one would cost each call a pass of the scheduler."""

    async def acquire_on_behalf_of(self, _borrower: object) -> None: ...

    def release_on_behalf_of(self, _borrower: object) -> None: ...


UNLIMITED = cast(trio.CapacityLimiter, _Unlimited())
"""A `limiter` for `trio.to_thread.run_sync`, which documents that it needs only these two methods."""
