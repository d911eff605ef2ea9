"""Actors on Trio: typed mailboxes, supervision and watched state. Nothing here knows what a workflow is."""

from atomic.actors.core.actor import Actor, ActorGone, Ask, Later, PendingReply, Ref
from atomic.actors.core.supervisor import RestartBudget, Supervisor, lone, run_service, unwrapped
from atomic.actors.core.watch import Feed, Overrun, Watched

__all__ = [
    "Actor",
    "ActorGone",
    "Ask",
    "Feed",
    "Later",
    "Overrun",
    "PendingReply",
    "Ref",
    "RestartBudget",
    "Supervisor",
    "Watched",
    "lone",
    "run_service",
    "unwrapped",
]
