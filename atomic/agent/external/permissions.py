"""Answers an external agent's requests for permission: by the stage's policy, or else by asking a person."""

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path

import attrs

from atomic.agent.calls import masked_json
from atomic.agent.entries import PermissionAnswered, PermissionAsked
from atomic.agent.external.tool_call import ExternalCall
from atomic.agent.external.vendors import BUILT_IN
from atomic.agent.protocol import AgentOptions, AskPerson
from atomic.agent.recorder import ConversationRecorder
from atomic.sandbox.allow_list import HostRefused, host_and_port
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.policy import real
from atomic.values.questions import Question
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys

_READING_KINDS = ("read", "search")
_WRITING_KINDS = ("edit", "delete", "move")
_CONFINED_KINDS = ("execute", "fetch", *_READING_KINDS)
"""The calls that can do no more than the sandbox lets them. An MCP server's tool may act anywhere."""
_SETTINGS_PATHS = "|".join(re.escape(path) for vendor in BUILT_IN for path in vendor.own_settings_paths)
_AGENT_SETTINGS = rf"(?i)(^|/)({_SETTINGS_PATHS})(/|$)"
"""An agent that could edit these could allow itself, or another agent, to run commands."""
_REMARKS = ("description", "justification")
"""A model words these arguments anew each time, and they do not change what a call does."""
_SHOWN_CHARACTERS = 2000


@attrs.frozen(kw_only=True)
class Permissions:
    """The policy of one stage."""

    _options: AgentOptions
    _sandbox: Sandbox
    _refused_kinds: Collection[str]
    """The kinds of call that the stage's tools leave out."""
    _recorder: ConversationRecorder
    _ask_person: AskPerson

    async def allow(self, call: ExternalCall) -> bool:
        """Tell whether a call may run. Reading and editing inside the stage's folder need nobody's answer.

        In the sandbox, commands and fetches need none either, unless the stage's `permissions` say otherwise.
        """
        if call.stage_tool or call.kind == "think":
            return True
        if call.kind in self._refused_kinds:
            return False
        cwd = real(self._options.cwd)
        paths = [real(cwd / os.path.expanduser(path)) for path in call.paths if "\0" not in path]
        if any(self._sandbox.policy.access(path) == "none" for path in paths):
            return False
        if paths and len(paths) == len(call.paths) and all(path.is_relative_to(cwd) for path in paths):
            if call.kind in _READING_KINDS:
                return True
            if call.kind in _WRITING_KINDS and all(self._is_ordinary_file(path, cwd) for path in paths):
                return True
        if call.kind == "fetch" and not self._is_within_network(call):
            return False
        if self._sandbox.program and self._options.permissions is None and call.kind in _CONFINED_KINDS:
            return True
        if self._options.permissions in ("allow", "deny"):
            return self._options.permissions == "allow"
        return await self._ask(call)

    async def finish_open_request(self) -> str | None:
        """Wait for the answer to a request that was open when the agent closed, and return a note that gives it."""
        branch = self._recorder.branch
        asked = branch.last_permission
        if asked is None or asked.prompt_id != self._prompt_id:
            return None
        if branch.permission_answers[asked.digest] > asked.occurrence:
            return None
        if await self._answer_to(asked):
            verdict = "They said yes. The call has not run: make exactly the same call again."
        else:
            verdict = "They said no. Go on without it."
        return f"The user was asked this for you:\n{asked.question.message}\n{verdict}"

    def _is_within_network(self, call: ExternalCall) -> bool:
        """Tell whether a fetch names only listed hosts. Its provider may make it, far from the sandbox's proxy."""
        if not self._sandbox.program or not self._sandbox.allowed:
            return True
        urls = re.findall(r'(?i)https?://[^\s"\\]+', dump(call.input).decode())
        places = [host_and_port(url) for url in urls]
        if not places or not all(places):
            return False
        try:
            for host, port in filter(None, places):
                self._sandbox.allowed.check(host, port)
        except HostRefused as refusal:
            if self._options.on_refusal:
                self._options.on_refusal(refusal)
            return False
        return True

    def _is_ordinary_file(self, path: Path, cwd: Path) -> bool:
        if re.search(_AGENT_SETTINGS, str(path.relative_to(cwd))):
            return False
        return self._sandbox.policy.access(path) == "write"

    @property
    def _prompt_id(self) -> str | None:
        prompt = self._recorder.branch.prompt
        return prompt.id if prompt else None

    async def _ask(self, call: ExternalCall) -> bool:
        effect = _effect_of(call)
        digest = hashlib.sha256(json.dumps(effect, sort_keys=True).encode()).hexdigest()[:32]
        message = f"Allow {self._options.agent} to {_describe(call, effect)}"
        details = json.loads(json.dumps(masked_json(effect), sort_keys=True))
        asked = PermissionAsked(
            digest=digest,
            occurrence=self._recorder.branch.permission_answers[digest],
            question=Question("confirm", message, details=details),
            prompt_id=self._prompt_id,
        )
        await self._recorder.record(asked)
        allowed = await self._answer_to(asked)
        await self._recorder.record(PermissionAnswered(digest))  # Before the agent acts, so one answer serves once.
        return allowed

    async def _answer_to(self, asked: PermissionAsked) -> bool:
        # The key does not hold the call's id, because that changes on a resume.
        key = f"permission {asked.digest} {asked.occurrence}"
        return await self._ask_person(key, asked.question) is True


def _effect_of(call: ExternalCall) -> dict[str, Json]:
    """Return all that decides what a call would do. Two calls with the same effect count as the same request."""
    arguments = call.input
    if isinstance(arguments, dict):
        arguments = {key: value for key, value in sorted(arguments.items()) if key not in _REMARKS}
    effect = {"kind": call.kind, "input": arguments, "paths": call.paths}
    if call.kind != "execute" or not arguments:
        effect |= {"tool": call.label, "changes": call.diffs}
    return effect


def _describe(call: ExternalCall, effect: dict[str, Json]) -> str:
    """Return what the agent wants to do, in words that complete "Allow it to …"."""
    command = call.argument("command")
    if call.kind == "execute" and isinstance(command, str):
        action = f"run: {command}"
    else:
        target = ", ".join(call.paths) or dump(effect["input"]).decode()
        action = f"use {effect.get('tool') or call.kind}: {target}"
    shown = hide_keys(action)[:_SHOWN_CHARACTERS]
    if len(action) > _SHOWN_CHARACTERS:
        shown += f" … ({len(action) - _SHOWN_CHARACTERS} more characters are in the details)"
    return shown
