"""Finds the triggers that a project has asked for, and says what would keep them from working."""

import os
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import attrs

from atomic.actors.confinement import network_in_run
from atomic.authoring.definition import Workflow
from atomic.authoring.discovery.registry import needs_trust
from atomic.control.host import Host
from atomic.journal.events import Triggered
from atomic.sandbox.confinement import Sandbox
from atomic.triggers.kinds import Issues, Poll, Trigger, Webhook
from atomic.values.errors import AtomicError
from atomic.values.secrets import remember_key
from atomic.values.spelling import did_you_mean
from atomic.workspace.repository import Repository

T_co = TypeVar("T_co", bound=Trigger, covariant=True)
T = TypeVar("T", bound=Trigger)


@attrs.frozen
class ActiveTrigger(Generic[T_co]):
    """A trigger that is being served, with its workflow."""

    name: str
    """What messages and the journal call it. It is the same on every host."""
    trigger: T_co
    workflow: Workflow[Any]
    terms: Triggered


class Triggers:
    """The triggers that one runtime serves. It has none until it becomes a worker, which loads them."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.webhooks: dict[str, ActiveTrigger[Webhook]] = {}
        self.polls: list[ActiveTrigger[Poll | Issues]] = []

    def load(self) -> None:
        """Import the project's workflows, take their triggers, and report each problem. It blocks."""
        settings = self._host.settings
        self.webhooks, self.polls = {}, []
        if needs_trust(settings) and os.listdir(settings.project / ".atomic"):
            self._report(f"{settings.project} is not trusted, so no trigger starts a run. Allow it: atomic trust")
        if not settings.trusted:
            return
        for workflow in self._workflows():
            for position, trigger in enumerate(workflow.on, 1):
                self._add(workflow, trigger, position)
        problems = (self._confinement_problem(each.terms) for each in (*self.webhooks.values(), *self.polls))
        for problem in dict.fromkeys(filter(None, problems)):
            self._report(problem)

    def _report(self, message: str) -> None:
        self._host.services.diagnose("triggers", message)

    def _workflows(self) -> Iterator[Workflow[Any]]:
        """Yield the project's own workflows, and those from elsewhere that its settings enable."""
        enabled: list[str] = self._host.settings.get("triggers.enable", list[str], [])
        found, problems = self._host.registry().read_afresh()
        for problem in problems:
            if problem.code in ("IMPORT_FAILED", "INVALID_DEFINITION"):
                self._report(f"If {problem.source} has triggers, they are not served. {problem.message}")
        with_triggers = [each.workflow.name for each in found if each.workflow.on]
        for name in enabled:
            if name not in with_triggers:
                hint = did_you_mean(name, with_triggers)
                self._report(f"triggers.enable lists {name!r}, which is no workflow with triggers.{hint}")
        for each in found:
            if each.origin in ("host", "project") or each.workflow.name in enabled:
                yield each.workflow

    def _add(self, workflow: Workflow[Any], trigger: Trigger, position: int) -> None:
        if isinstance(trigger, Webhook):
            self._add_webhook(workflow, trigger)
        elif isinstance(trigger, Poll):
            self.polls.append(self._activated(f"poll {position} of {workflow.name}", trigger, workflow))
        elif isinstance(trigger, Issues):
            if not any(each.name == "issue" for each in workflow.inputs):
                self._report(f"Workflow {workflow.name!r} is not started by issues, because it has no input `issue`.")
                return
            self.polls.append(self._activated(f"label {trigger.label!r} for {workflow.name}", trigger, workflow))

    def _add_webhook(self, workflow: Workflow[Any], webhook: Webhook) -> None:
        if first := self.webhooks.get(webhook.name):
            self._report(
                f"The webhook {webhook.name!r} starts {first.workflow.name!r}, so it cannot start {workflow.name!r} "
                "too. Rename one of them."
            )
            return
        self.webhooks[webhook.name] = self._activated(f"webhook {webhook.name}", webhook, workflow)
        remember_key(secret_of(webhook))  # Agents are then not given its variable, whatever that is called.

    def _activated(self, name: str, trigger: T, workflow: Workflow[Any]) -> ActiveTrigger[T]:
        in_worktree = workflow.worktree
        if in_worktree is None:
            in_worktree = Repository.around(self._host.cwd) is not None
        network = trigger.network
        terms = Triggered(
            by=name,
            worktree=in_worktree,
            base=trigger.base,
            network=network if network is None or isinstance(network, bool) else tuple(network),
        )
        return ActiveTrigger(name, trigger, workflow, terms)

    def _confinement_problem(self, terms: Triggered) -> str | None:
        """Return what to say if this machine cannot hold a run to these terms."""
        settings = self._host.settings
        try:
            sandbox = Sandbox(settings, self._host.cwd, network=network_in_run(terms, settings, None, None))
            sandbox.require()
        except AtomicError as error:
            return f"This machine cannot confine triggered runs, so their agents will not run commands here. {error}"
        if not sandbox.mode:
            return "This machine cannot confine triggered runs, because the sandbox is turned off."
        if sandbox.shortfall:
            return f"This machine cannot fully confine triggered runs. {sandbox.shortfall}"
        return None


def secret_of(webhook: Webhook) -> str:
    """Return a webhook's secret, or "" if its variable is not set."""
    return os.environ.get(webhook.secret, "").strip()
