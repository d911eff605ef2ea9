"""Looks up an external agent by name, among the built-in ones and the entries of the `agents` setting."""

import os
import shlex
from collections.abc import Mapping

import attrs

from atomic.agent.external.vendors import BUILT_IN, configured_vendor
from atomic.agent.external.vendors.base import AgentSettings, Vendor
from atomic.values.budget import Budget
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import Json, camel, from_json, to_json
from atomic.values.settings import Layer, Settings
from atomic.values.spelling import did_you_mean

OWN_AGENT = "atomic"


def agent_names(settings: Settings) -> list[str]:
    """Return the names of all external agents, the built-in ones first."""
    names = [vendor.name for vendor in BUILT_IN]
    for layer in settings.layers:
        names.extend(_entries_in(layer))
    return list(dict.fromkeys(names))


def vendor_for(settings: Settings, name: str) -> Vendor:
    """Return the agent with this name, with the nearest layer's entry on top of its defaults.

    Raises `InvalidInput` if there is no such agent, and `InvalidConfig` if its entry is wrong.
    """
    built_in = next((vendor for vendor in BUILT_IN if vendor.name == name), None)
    for layer in settings.layers:
        if name in _entries_in(layer):
            try:
                entry = _read_entry(name, built_in.settings if built_in else None, layer)
                return configured_vendor(name, built_in, entry)
            except InvalidInput as error:
                raise InvalidConfig(f"{layer.source}: {error}") from None
    if built_in is None:
        hint = did_you_mean(name, [OWN_AGENT, *agent_names(settings)])
        if not settings.trusted and (settings.project / ".atomic/settings.json").exists():
            hint += " This project's settings count only after: atomic trust"
        raise InvalidInput(f"There is no agent {name!r}.{hint}")
    return built_in


def check_agent(settings: Settings, name: str) -> None:
    """Raise `InvalidInput` unless this names Atomic's own agent or an external one."""
    if name != OWN_AGENT:
        vendor_for(settings, name)


def check_budget(settings: Settings, name: str, budget: Budget) -> None:
    """Raise `InvalidInput` if the budget caps something that this agent does not report."""
    vendor = vendor_for(settings, name)
    if budget.cost and not vendor.settings.cost:
        unreported = "cost"
    elif budget.tokens and not vendor.reports_tokens:
        unreported = "token"
    else:
        return
    instead = "tokens or duration" if vendor.reports_tokens else "duration"
    raise InvalidInput(f"The agent {name} reports no {unreported} use, so it cannot keep that budget. Cap {instead}.")


def _entries_in(layer: Layer) -> Mapping[str, Json]:
    return layer.get("agents", dict[str, dict[str, Json]]) or {}


def _read_entry(name: str, defaults: AgentSettings | None, layer: Layer) -> AgentSettings:
    entry = dict(_entries_in(layer)[name])
    known = [camel(field.name) for field in attrs.fields(AgentSettings)]
    for key in entry:
        if key not in known:
            raise InvalidInput(f"agents.{name} has no setting {key!r}.{did_you_mean(key, known)}")
    if isinstance(entry.get("command"), str):
        try:
            entry["command"] = shlex.split(entry["command"])
        except ValueError as error:
            raise InvalidInput(f"agents.{name}.command: {error}") from None
    if defaults:
        entry = to_json(defaults) | entry
    settings = from_json(entry, AgentSettings, f"agents.{name}")
    if not settings.command or settings.idle_timeout <= 0:
        raise InvalidInput(f"agents.{name} needs a command that is not empty, and an idleTimeout above zero.")
    program, *arguments = settings.command
    if "/" in program:
        program = str(layer.base / os.path.expanduser(program))
    env = defaults.env | settings.env if defaults else settings.env
    return attrs.evolve(settings, command=[program, *arguments], env=env)
