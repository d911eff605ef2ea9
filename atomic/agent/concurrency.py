"""Two uses of a nursery that raise a single error as it is, without an exception group around it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

import trio


async def together(jobs: Iterable[Callable[[], Awaitable[None]]]) -> None:
    """Run the jobs at once. If one fails, the others still finish, and then the first error is raised."""
    errors: list[BaseException] = []

    async def run(job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Exception as error:
            errors.append(error)

    try:
        async with trio.open_nursery() as nursery:
            for job in jobs:
                nursery.start_soon(run, job)
    except BaseExceptionGroup as group:
        interrupts = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)]
        errors = [*interrupts, *errors, group.exceptions[0]]
    except trio.Cancelled as cancelled:
        errors.append(cancelled)
    if errors:
        raise errors[0]


@contextlib.asynccontextmanager
async def open_background_nursery() -> AsyncIterator[trio.Nursery]:
    """Give a nursery for an agent's background work. Leaving the block cancels that work, and waits for it to end."""
    errors: list[BaseException] = []
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        errors = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)]
        if len(errors) != 1:
            raise
    if errors:
        raise errors.pop()  # Outside the `except` block, so that the error keeps its own context.
