"""The external agents that Atomic knows. Each has one file here, with everything that is particular to it.

To add one, write a subclass of `base.Vendor` with its default settings, and list it below.
"""

from atomic.agent.external.vendors import claude, codex, copilot, gemini, opencode
from atomic.agent.external.vendors.base import Vendor

BUILT_IN: tuple[Vendor, ...] = (
    claude.Claude("claude", claude.DEFAULTS),
    copilot.Copilot("copilot", copilot.DEFAULTS),
    opencode.OpenCode("opencode", opencode.DEFAULTS),
    codex.Codex("codex", codex.DEFAULTS),
    gemini.Gemini("gemini", gemini.DEFAULTS),
)
