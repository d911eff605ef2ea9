"""Chooses the text for an operation's reply."""

from typing import Any

from atomic.actors.requests import RequestOutcome
from atomic.cli.text import node_row, run_row, run_text, table
from atomic.control.node_views import NodeView
from atomic.control.views import RunView


def _outcome(outcome: RequestOutcome) -> str:
    lines = [outcome.message]
    lines += [f"Step {each.name!r} did not stop, and may still act." for each in outcome.abandoned_tools]
    if outcome.next_step:
        lines.append(f"Continue with: {outcome.next_step}")
    return "\n".join(lines)


def render(reply: Any) -> str:
    """Return any operation's reply as text. It is not yet safe for a terminal: `output.show` makes it so."""
    match reply:
        case str():
            return reply
        case []:
            return "None."
        case RunView() if "__str__" in vars(type(reply)):  # A dry run has a form of its own.
            return str(reply)
        case RunView():
            return run_text(reply)
        case [RunView(), *_]:
            return table(map(run_row, reply))
        case [NodeView(), *_]:
            return table(map(node_row, reply))
        case RequestOutcome():
            return _outcome(reply)
        case _:
            from atomic.cli.feature_text import feature_text  # It imports the types of every feature's replies.

            return feature_text(reply)
