"""The operation that writes a run up for someone who does not have Atomic."""

from typing import Annotated, Literal

import trio

from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, operation


@operation()
async def report(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    format: Annotated[Literal["html", "md"], "A page that opens offline, or Markdown for a pull request"] = "html",
) -> str:
    """Write a run up as one self-contained document, with its secrets masked."""
    from atomic.pages.documents import render
    from atomic.pages.markdown_report import markdown_report
    from atomic.pages.reports import read_report

    found = await read_report(host, caller, run_id)
    if format == "md":
        return await trio.to_thread.run_sync(markdown_report, found)
    return await trio.to_thread.run_sync(lambda: render("report.html", report=found))
