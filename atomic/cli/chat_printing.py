"""Prints the chat's answer to one prompt, for `atomic -p`."""

from collections.abc import Sequence
from typing import Any

import trio

from atomic.agent.events import AgentEnd, AgentNotice, TurnEnd
from atomic.cli import output
from atomic.cli.derived import reply
from atomic.cli.foreground import EXIT_STATUS, report
from atomic.control.runtime import Runtime
from atomic.sessions.events import SessionEvent, WorkflowNotice, WorkflowReply
from atomic.sessions.opening import open_session
from atomic.sessions.session import Session, is_workflow_command
from atomic.values.errors import Blocked, StageFailed
from atomic.values.records import to_json
from atomic.values.terminal import one_line


async def print_answer(
    prompt: str, images: Sequence[str], streams: bool, options: dict[str, Any], runtime: Runtime
) -> int:
    """Print the full answer to one prompt, or with `streams` every event, and return the exit status."""
    last_reply = ""
    failure = None
    reading = trio.CancelScope()

    def follow(event: SessionEvent) -> None:
        nonlocal last_reply, failure
        if streams:
            try:
                output.print_json(to_json(event))
            except BrokenPipeError:
                reading.cancel()
        match event:
            case TurnEnd(message):
                last_reply = message.text
            case AgentEnd(error=error):
                failure = error
            case AgentNotice(text) if not streams:
                output.tell(text)
            case WorkflowNotice(notice) if not streams and not is_workflow_command(prompt):
                output.tell(one_line(notice.text, 300))

    async with open_session(runtime, excluded_tools=["ask_user_question"], **options) as session:
        if streams:
            output.print_json({"type": "session", "id": session.id, "model": session.model, "cwd": str(session.cwd)})
        session.subscribe(follow)
        if is_workflow_command(prompt):
            return await _print_workflow_command(session, prompt, streams)
        before = session.usage
        with reading:
            try:
                await session.wait_until_idle()  # Unread messages may have started a turn.
                answer = await session.prompt(prompt, images=images, when_busy="follow_up", settle=True)
            except Blocked as block:
                output.fail(block)
                return 4
            if answer is None:  # A command handled the prompt, or a message came just before it.
                await session.settle()
        if failure:
            raise StageFailed(failure)
        if not output.wants_json():
            output.show(last_reply)
        elif not streams:
            spent = {key: value - to_json(before)[key] for key, value in to_json(session.usage).items()}
            output.print_json({"sessionId": session.id, "text": last_reply, "model": session.model, "usage": spent})
    return int(reading.cancelled_caught)


async def _print_workflow_command(session: Session[Runtime], prompt: str, streams: bool) -> int:
    """Carry out `/workflow`, and stay with a run that it sets going. Print and exit as `atomic run` does."""
    replies: list[WorkflowReply] = []
    session.subscribe(lambda event: replies.append(event) if isinstance(event, WorkflowReply) else None)
    session.hold_queue()  # The run's notices would start a turn, and the chat's model was asked nothing.
    await session.prompt(prompt)
    result = replies[0].reply
    runtime = session.workflows
    is_dry_run = getattr(result, "dry_run", False)
    if replies[0].operation in ("run", "fork", "resume") and not is_dry_run:
        run = await runtime.wait(result.run_id)
        await runtime.unload(run.run_id)  # One that waits for an answer stays waiting when this process ends.
        return EXIT_STATUS.get(run.status, 3) if streams else await report(runtime, run)
    if not streams:
        reply(result)
    return EXIT_STATUS.get(result.status, 1) if is_dry_run else 0
