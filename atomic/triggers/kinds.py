"""What a workflow lists in `on=`, and what its triggers' functions take and give."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from atomic.values.errors import InvalidDefinition, InvalidInput


@attrs.frozen
class Launch:
    """A run that a trigger asks for.

    Args:
        inputs: The workflow's inputs, by name.
        key: The same key is the same run, however often and wherever it is asked for, and whatever its inputs. By
            default it comes from a webhook's delivery id, or from the inputs that a poll gives.
        group: Runs with the same group work one at a time, oldest first, on all hosts.
        label: What to call the run in lists.

    Raises:
        InvalidInput: The inputs are no mapping, or one of the others is empty or no text.
    """

    inputs: Mapping[str, object] = attrs.field(factory=dict)
    key: str | None = attrs.field(default=None, kw_only=True)
    group: str | None = attrs.field(default=None, kw_only=True)
    label: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.inputs, Mapping):
            raise InvalidInput(f"A Launch takes the inputs as a dict, not as {type(self.inputs).__name__}.")
        for name, value in (("key", self.key), ("group", self.group), ("label", self.label)):
            if value is not None and not (isinstance(value, str) and value and "\0" not in value):
                raise InvalidInput(f"A Launch's {name} must be text that is not empty and has no NUL.")


@attrs.frozen
class WebhookEvent:
    """One delivery to a webhook, whose signature or token has been checked.

    Attributes:
        body: The JSON that was sent.
        headers: The request's headers, whose names may be given in any case. Those that prove the secret are left out.
    """

    body: Any
    headers: Mapping[str, str]


@attrs.frozen(kw_only=True)
class Trigger:
    """The options that all triggers take.

    Args:
        network: What the agents of its runs may reach where a stage does not say: `True`, `False`, or a list of hosts
            and presets. The default is the package registries.
        base: The branch of `origin` from which its runs start. The default is that remote's own.
    """

    network: bool | Sequence[str] | None = None
    base: str | None = None

    def check(self) -> None:
        """Raise `InvalidInput` if an argument is wrong."""
        if not isinstance(self.network, bool | None):
            from atomic.sandbox.allow_list import check_network

            if not (isinstance(self.network, list | tuple) and all(isinstance(each, str) for each in self.network)):
                raise InvalidInput("network must be True, False, or a list of hosts and presets.")
            check_network(self.network, "network")
        if self.base is not None and not (isinstance(self.base, str) and self.base):
            raise InvalidInput(f"base must be the name of a branch, not {self.base!r}.")


WebhookFunction: TypeAlias = Callable[[WebhookEvent], Launch | Awaitable[Launch | None] | None]
PollFunction: TypeAlias = Callable[[], Iterable[Launch] | Awaitable[Iterable[Launch] | None] | None]


@attrs.frozen
class Webhook(Trigger):
    """Starts a run when `atomic serve` is sent a signed `POST /hooks/NAME`.

    Args:
        name: The last part of its address.
        fn: Takes a `WebhookEvent`, and returns a `Launch`, or `None` to ignore the delivery. It may be async.
        secret: The name of the environment variable that holds the secret. A sender signs the body with it, in
            `X-Hub-Signature-256`, or gives it as a bearer token.
    """

    name: str
    fn: WebhookFunction
    secret: str = attrs.field(kw_only=True)

    def check(self) -> None:
        """Raise `InvalidInput` if an argument is wrong."""
        from atomic.sandbox.environment import check_secrets

        super().check()
        if not (isinstance(self.name, str) and re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII)):
            raise InvalidInput(f"{self.name!r} is no webhook name: use letters, digits, '-', '_' and '.'.")
        _check_function(self.fn)
        check_secrets([str(self.secret or "")], "secret")


@attrs.frozen
class Poll(Trigger):
    """Starts the runs that a function asks for. One of the project's workers calls it at intervals.

    Args:
        fn: Takes nothing, and returns launches. It may give the same ones each time, and may be async.
        every: The seconds between calls.
    """

    fn: PollFunction
    every: float = 60

    def check(self) -> None:
        """Raise `InvalidInput` if an argument is wrong."""
        super().check()
        _check_function(self.fn)
        _check_interval(self.every)


@attrs.frozen
class Issues(Trigger):
    """Starts a run when someone with write access puts a label on an open issue of the project's forge.

    The workflow gets the input `issue`, as it was when it was labelled. Labelling it again starts another run, and the
    runs of one issue work one at a time.

    Args:
        label: The label.
        every: The seconds between looks at the forge.
    """

    label: str = "agent"
    every: float = 60

    def check(self) -> None:
        """Raise `InvalidInput` if an argument is wrong."""
        super().check()
        if not (isinstance(self.label, str) and self.label):
            raise InvalidInput(f"label must be the name of a label, not {self.label!r}.")
        _check_interval(self.every)


def _check_function(function: object) -> None:
    if not callable(function):
        raise InvalidInput(f"fn must be a function, not {type(function).__name__}.")


def _check_interval(every: float) -> None:
    if type(every) not in (int, float) or not 0 < every < math.inf:
        raise InvalidInput(f"every must be a number of seconds, more than 0, not {every!r}.")


def check_triggers(workflow_name: str, triggers: object) -> None:
    """Raise `InvalidDefinition` unless this is a list of triggers whose arguments are right."""
    if not (isinstance(triggers, list | tuple) and all(isinstance(each, Webhook | Poll | Issues) for each in triggers)):
        raise InvalidDefinition(f"Workflow {workflow_name!r}: `on` takes a list of Webhook, Poll and Issues.")
    for trigger in triggers:
        try:
            trigger.check()
        except InvalidInput as error:
            raise InvalidDefinition(f"Workflow {workflow_name!r}, {type(trigger).__name__}: {error}") from None
