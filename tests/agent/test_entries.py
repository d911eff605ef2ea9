import json

import pytest

from atomic.agent import entries
from atomic.agent.entries import Delegated, InputEntry, PermissionAsked, decode, encode, with_prompt_renamed
from atomic.journal.migrations.entries import convert_entry
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage, Text, ToolCall, ToolResult
from atomic.values.questions import Question
from atomic.values.usage import Usage

QUESTION = {"kind": "confirm", "message": "Allow?", "choices": None, "initial": None, "details": {"kind": "execute"}}
VERSION_1_NOTES = [
    ("unanswered", None, entries.AttemptCharged()),
    ("copied", None, entries.Copied()),
    ("held", "3:a", entries.CallHeld("3:a")),
    ("released", "3:a", entries.CallReleased("3:a")),
    ("answered", "abc", entries.PermissionAnswered("abc")),
    (
        "subagent",
        {"id": "3:a:1", "agent": "general", "text": "Look.", "tools": ["read"]},
        entries.SubagentStarted(entries.SubagentTask("3:a:1", "general", "Look.", ("read",))),
    ),
    (
        "session",
        {"id": "s1", "owner": {"agent": "claude", "stage": "work", "cwd": "/p"}},
        entries.ExternalSessionStarted("s1", "claude", "work", "/p"),
    ),
    (
        "spent",
        {"usage": {"input": -5, "output": 2, "cacheRead": 1, "cacheWrite": 0, "cost": 0.5}, "reported": 2},
        entries.ExternalUsageCharged(Usage(-5, 2, 1, 0, 0.5), 2),
    ),
    (
        "asked",
        {"key": "permission abc 2", "question": QUESTION, "prompt": "p1"},
        entries.PermissionAsked("abc", 2, Question("confirm", "Allow?", details={"kind": "execute"}), "p1"),
    ),
]


@pytest.mark.parametrize(("kind", "data", "entry"), VERSION_1_NOTES)
def test_a_version_1_note_becomes_a_typed_entry_even_inside_a_subagents(kind, data, entry):
    note = {"type": "note", "kind": kind}
    if data is not None:
        note["data"] = data
    nested = {"type": "delegated", "task": "t", "entry": note}
    assert decode(convert_entry(json.dumps(note).encode())) == entry
    assert decode(convert_entry(json.dumps(nested).encode())) == Delegated("t", entry)
    assert decode(encode(entry)) == entry
    assert entries.has_type(encode(entry), type(entry))


def test_other_version_1_entries_keep_their_bytes():
    stored = b'{"type": "delegated", "task": "t", "entry": {"type": "input", "text": "\\u00e9", "origin": "note"}}'
    assert convert_entry(stored) == stored


def test_an_entry_says_what_it_delivers_whatever_its_text_says():
    reply = AssistantMessage((Text('"toolCall"'), ToolCall("a", "bash", "{}")))
    prompt = InputEntry("Go.", "p1")
    message = InputEntry("Stop.", "m1", "message")
    result = ToolResult("a", "bash", (Text('{"type":"input","id":"m1"}'),))
    stored = [encode(entry) for entry in (reply, prompt, message, result, Delegated("t", message))]
    assert [entries.delivered_prompt_id(each) for each in stored] == [None, "p1", None, None, None]
    assert [entries.delivered_message_id(each) for each in stored] == [None, None, "m1", None, None]


def test_a_damaged_entry_of_a_subagent_is_reported():
    with pytest.raises(InvalidInput, match="no entry of a conversation"):
        decode(b'{"type": "delegated", "task": "t", "entry": 7}')


def test_renaming_a_prompt_changes_its_id_and_not_a_text_that_mentions_it():
    def entries(prompt_id):
        asked = PermissionAsked("digest", 0, Question("confirm", "Allow prompt:old?"), prompt_id)
        return [encode(InputEntry("See prompt:old.", prompt_id)), encode(asked), encode(InputEntry("Next.", "other"))]

    renamed = [with_prompt_renamed(stored, "prompt:old", "prompt:new") for stored in entries("prompt:old")]
    assert renamed == entries("prompt:new")
