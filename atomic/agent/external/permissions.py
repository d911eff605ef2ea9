"""Answers an agent's requests for permission: by the stage's policy, or else by asking a person."""

import hashlib
import json
import os
import re
from collections.abc import Collection

import attrs

from atomic.agent.calls import clean
from atomic.agent.desk import Desk
from atomic.agent.entries import PermissionAnswered, PermissionAsked
from atomic.agent.external.cards import Card
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.policy import real
from atomic.values.questions import Question
from atomic.values.records import dump
from atomic.values.secrets import hide_keys

_READING, _WRITING = ("read", "search"), ("edit", "delete", "move")
_AGENT_SETTINGS = (
    r"(?i)(^|/)(\.(claude|codex|copilot|gemini|opencode)|\.github/(hooks|copilot)|\.mcp\.json|opencode\.jsonc?)(/|$)"
)
"""An agent that could edit these could give itself leave to run commands."""
_REMARKS = ("description", "justification")
"""A model words these anew each time, and they do not change what a call does."""
_SHOWN = 2000


@attrs.frozen
class Permissions:
    desk: Desk
    sandbox: Sandbox
    barred: Collection[str]
    """The kinds of call that the stage's tools leave out."""

    async def allow(self, card: Card) -> bool:
        options = self.desk.options
        if card.served or card.kind == "think":
            return True
        if card.kind in self.barred:
            return False
        cwd = real(options.cwd)
        paths = [real(cwd / os.path.expanduser(path)) for path in card.paths if "\0" not in path]
        access = {self.sandbox.policy.access(path) for path in paths}
        if "none" in access:
            return False
        if paths and len(paths) == len(card.paths) and all(path.is_relative_to(cwd) for path in paths):
            settings = any(re.search(_AGENT_SETTINGS, str(path.relative_to(cwd))) for path in paths)
            if card.kind in _READING or (card.kind in _WRITING and access == {"write"} and not settings):
                return True
        if options.permissions in ("allow", "deny"):
            return options.permissions == "allow"
        return await self._ask(card)

    async def _ask(self, card: Card) -> bool:
        """The key is made of what is asked, and how often that has been answered. A call's id changes on resume."""
        desk, given = self.desk, card.input
        if isinstance(given, dict):
            given = {key: value for key, value in sorted(given.items()) if key not in _REMARKS}
        asked = {"kind": card.kind, "input": given, "paths": card.paths}
        if card.kind != "execute" or not given:
            asked |= {"tool": card.fields.get("name") or card.fields.get("title"), "changes": card.diffs}
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()[:32]
        if isinstance(command := card.input_of("command"), str) and card.kind == "execute":
            wish = f"run: {command}"
        else:
            wish = f"use {asked.get('tool') or card.kind}: {', '.join(card.paths) or dump(given).decode()}"
        cut = f" … ({len(wish) - _SHOWN} more characters are in the details)" if len(wish) > _SHOWN else ""
        message = f"Allow {desk.options.agent} to {hide_keys(wish)[:_SHOWN]}{cut}"
        question = Question("confirm", message, details=json.loads(json.dumps(clean(asked), sort_keys=True)))
        key = f"permission {digest} {desk.branch.permission_answers[digest]}"
        await desk.record(PermissionAsked(digest, desk.branch.permission_answers[digest], question, self._prompt_id))
        allowed = await desk.host.ask(key, question) is True
        await desk.record(PermissionAnswered(digest))  # Before the agent acts, so that one answer serves once.
        return allowed

    @property
    def _prompt_id(self) -> str | None:
        return self.desk.branch.prompt.id if self.desk.branch.prompt else None

    async def unanswered(self) -> str:
        """Waits for the answer to a request that was open when the agent closed, and says what it was."""
        last = self.desk.branch.last_permission
        if not last or last.prompt_id != self._prompt_id:
            return ""
        if self.desk.branch.permission_answers[last.digest] > last.occurrence:
            return ""
        question = last.question
        if await self.desk.host.ask(f"permission {last.digest} {last.occurrence}", question) is True:
            verdict = "They said yes. The call has not run: make exactly the same call again."
        else:
            verdict = "They said no. Go on without it."
        return f"The user was asked this for you:\n{question.message}\n{verdict}"
