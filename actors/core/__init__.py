"""Actors on Trio: typed mailboxes, supervision and watched state. Nothing here knows what a workflow is."""

from atomic.actors.core.actor import Actor, ActorGone, Ask, MailboxFull, Ref
from atomic.actors.core.supervisor import RestartBudget, Supervisor, lone, run_service, unwrapped
from atomic.actors.core.watch import Feed, Overrun, Watched

__all__ = [
    "Actor",
    "ActorGone",
    "Ask",
    "Feed",
    "MailboxFull",
    "Overrun",
    "Ref",
    "RestartBudget",
    "Supervisor",
    "Watched",
    "lone",
    "run_service",
    "unwrapped",
]
