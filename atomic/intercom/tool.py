"""The agent's `intercom` tool. Its description is the same for everyone, so that prompt caches hit."""

from typing import Annotated, Literal

import msgspec

from atomic.actors.stage_mail import incoming
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Tool, ToolError
from atomic.control.tool import bounded
from atomic.intercom.mailbox import Mailbox
from atomic.intercom.messages import ASK_TIMEOUT, as_json
from atomic.journal.events import Attachment
from atomic.values.errors import AtomicError
from atomic.values.records import Json, to_json

Action = Literal["list", "join", "leave", "send", "ask", "reply", "pending", "status"]


class _Actions(msgspec.Struct, frozen=True):
    _mailbox: Mailbox

    async def intercom(
        self,
        action: Action,
        to: Annotated[str | None, "A name from list, supervisor, group:NAME, workflow:RUN/STAGE or /**."] = None,
        message: str = "",
        reply_to: str | None = None,
        group: Annotated[str, "To join or leave, such as workflow:RUN."] = "",
        attachments: list[Attachment] | None = None,
        timeout: float = ASK_TIMEOUT,
    ) -> Json:
        """Message other agents and people. ask waits for a reply. Messages to you arrive by themselves."""
        mailbox = self._mailbox
        if action in ("send", "ask") and not to:
            raise ToolError(f"{action} needs `to`.")
        try:
            match action:
                case "send":
                    return bounded(to_json(await mailbox.send(str(to), message, attachments), compact=True))
                case "ask":
                    reply = await mailbox.ask(str(to), message, attachments, timeout=timeout)
                    return (
                        f"[Reply from {reply.sender}]\n{incoming(msgspec.structs.replace(reply, reply_to=None)).text}"
                    )
                case "reply":
                    return (await mailbox.reply(reply_to, message, attachments)).message
                case "join":
                    return await mailbox.join(group)
                case "leave":
                    return await mailbox.leave(group)
                case "list":
                    return bounded(await mailbox.directory())
                case "pending":
                    return bounded([as_json(each) for each in await mailbox.pending()])
                case "status":
                    return await mailbox.status()
        except AtomicError as error:
            raise ToolError(str(error)) from None


def intercom_tool(mailbox: Mailbox) -> Tool:
    """Return the tool with which an agent uses this mailbox."""
    return function_tool(_Actions(mailbox).intercom, camel_case=True)
