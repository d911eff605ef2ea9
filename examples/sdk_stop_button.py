"""A stop button that pauses a session's runs, and a resume button that continues them."""

import trio

import atomic


@atomic.workflow
async def publish(ctx: atomic.Context) -> str:
    """Publish a release, once someone agrees."""
    return "published" if await ctx.ui.confirm("Publish?") else "kept back"


async def on_stop_clicked(session):
    await session.abort()
    print((await session.workflows.pause(all=True)).message)


async def on_resume_clicked(session):
    for run in await session.workflows.list_runs("paused"):
        try:
            print(f"{run.name}: {(await session.workflows.resume(run.run_id)).message}")
        except atomic.WorkflowRunControlError as error:
            print(f"{run.name}: {error.code}: {error}")


async def main():
    async with atomic.open_session(journal=":memory:") as session:
        run_id = await session.workflows.start(publish)
        await on_stop_clicked(session)
        print((await session.workflows.get_run(run_id)).status)

        await on_resume_clicked(session)
        await session.workflows.wait(run_id)
        await session.workflows.answer(run_id, True)
        print((await session.workflows.wait(run_id)).result)


trio.run(main)
