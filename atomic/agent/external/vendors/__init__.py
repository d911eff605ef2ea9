"""The external agents that Atomic knows. Each has one file here, with everything that is particular to it.

To add one, write a subclass of `base.Vendor` with its default settings, and list it below.
"""

import attrs

from atomic.agent.external.vendors import claude, codex, copilot, gemini, opencode
from atomic.agent.external.vendors.base import AgentSettings, Vendor

BUILT_IN: tuple[Vendor, ...] = (
    claude.Claude("claude", claude.DEFAULTS),
    copilot.Copilot("copilot", copilot.DEFAULTS),
    opencode.OpenCode("opencode", opencode.DEFAULTS),
    codex.Codex("codex", codex.DEFAULTS),
    gemini.Gemini("gemini", gemini.DEFAULTS),
)


def configured_vendor(name: str, built_in: Vendor | None, settings: AgentSettings) -> Vendor:
    """Return the agent that a user's entry describes. A `dialect` names the built-in agent whose quirks it has."""
    for vendor in BUILT_IN:
        if vendor.name == settings.dialect:
            return attrs.evolve(vendor, name=name, settings=settings)
    if built_in is None or built_in.settings.dialect:  # It has no quirks, or the entry has turned them off.
        return Vendor(name, settings)
    return attrs.evolve(built_in, settings=settings)
