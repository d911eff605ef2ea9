"""Hands one message to one notifier."""

import json
from typing import TYPE_CHECKING

import trio

from atomic.agent.services import Services
from atomic.notifications.messages import Message
from atomic.notifications.notifiers import Notifier
from atomic.values import limits
from atomic.values.errors import AtomicError
from atomic.values.records import to_json

if TYPE_CHECKING:
    import apprise


class NotDelivered(AtomicError):
    """A notifier did not take a message."""

    code = "not_delivered"


async def deliver(services: Services, notifier: Notifier, message: Message) -> None:
    """Return once the notifier has taken the message, or raise `AtomicError`."""
    with trio.move_on_after(limits.NOTIFIER_SECONDS):
        if notifier.command:
            await _run_command(services, notifier, message)
        else:
            await trio.to_thread.run_sync(_send_to_url, notifier, message, abandon_on_cancel=True)
        return
    raise NotDelivered(f"It did not answer within {limits.NOTIFIER_SECONDS:g} seconds.")


async def _run_command(services: Services, notifier: Notifier, message: Message) -> None:
    assert notifier.command
    line = json.dumps(to_json(message)) + "\n"
    done = await services.processes.run(notifier.command, cwd=notifier.folder, input=line)
    if done.exit_code:
        said = done.stderr.strip().rpartition("\n")[2]
        if message.link:
            said = said.replace(message.link, "LINK")
        raise NotDelivered(f"It exited with status {done.exit_code}. {said}".strip())


def service_for(notifier: Notifier) -> "apprise.Apprise":
    """Return Apprise, set up with the notifier's URL. It blocks, and raises `NotDelivered` if the URL is wrong."""
    import apprise  # It loads slowly, and a command does not need it.

    service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    if not service.add(notifier.address):
        raise NotDelivered("Apprise does not understand its URL.")
    return service


def _send_to_url(notifier: Notifier, message: Message) -> None:
    import apprise

    levels = {
        "failed": apprise.NotifyType.FAILURE,
        "blocked": apprise.NotifyType.WARNING,
        "completed": apprise.NotifyType.SUCCESS,
    }
    accepted = service_for(notifier).notify(
        title=f"Atomic: {message.workflow or message.kind}",
        body="\n".join(filter(None, [message.message, message.link])),
        notify_type=levels.get(message.kind, apprise.NotifyType.INFO),
        body_format=apprise.NotifyFormat.TEXT,  # Apprise then escapes it for a service that takes markup.
    )
    if not accepted:
        raise NotDelivered("Its service could not be reached, or refused the message.")
