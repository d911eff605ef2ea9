"""The one fold of agent events, from which every interface draws."""

import pytest

from atomic.agent import events
from atomic.agent.collector import AgentStatus, TranscriptCollector, event_from_json
from atomic.agent.conversation import announcement
from atomic.agent.entries import InputEntry
from atomic.models.protocol import Delta, Retrying
from atomic.values.messages import AssistantMessage, Image, Text, Thinking, ToolCall, ToolResult, UserMessage
from atomic.values.records import to_json

ANSWER = AssistantMessage((Thinking("Hm."), Text("Looking."), ToolCall("c1", "read", '{"path": "a.png"}')))
RESULT = ToolResult("c1", "read", (Text("An image:"), Image("AAAA", "image/png")), details={"size": 3})
PROMPT = [
    (events.AgentStart("p"), "working"),
    (events.MessageAdded(UserMessage.of("[Message from planner]\nLook."), "message", "planner"), "working"),
    (events.TurnStart("a/b"), "waiting"),
    (Delta("text", "Lost"), "writing"),
    (Retrying("overloaded", 2.0, "a/b"), "retrying"),
    (Delta("thinking", "Hm."), "thinking"),
    (Delta("tool_call", "{"), "preparing_call"),
    (events.MessageAdded(ANSWER), "preparing_call"),
    (events.ToolStart("c1", "read", {"path": "a.png"}), "running_tool"),
    (events.ToolUpdate("c1", "read", "An"), "running_tool"),
    (events.ToolEnd(RESULT), "running_tool"),
    (events.MessageAdded(RESULT), "running_tool"),
    (events.TurnEnd(ANSWER, (RESULT,)), "running_tool"),
    (events.CompactionStart("threshold"), "compacting"),
    (events.CompactionEnd("threshold", 2000, 900), "working"),
    (events.QueueUpdate(("Faster.",), ()), "working"),
    (events.StatusLine("startup", None), "working"),
    (Delta("text", "Half"), "writing"),
    (events.AgentEnd("p", "aborted"), "idle"),
]


@pytest.mark.parametrize("event", [event for event, _ in PROMPT], ids=lambda event: event.tag)
def test_a_streamed_event_is_read_back_as_it_was(event):
    assert event_from_json(to_json(event)) == event


def test_the_status_follows_what_the_agent_does():
    status = AgentStatus()
    for event, activity in PROMPT:
        status.apply(event)
        assert status.activity == activity
    assert (status.model, status.steering, status.recent_text) == ("a/b", ("Faster.",), "Half")


def test_the_transcript_keeps_an_interrupted_answer_and_the_parts_do_not():
    collector = TranscriptCollector()
    for event, _ in PROMPT:
        collector.apply(event)

    asked, thought, said, call, compacted, half, note = collector.rows
    assert (asked.sender, asked.text) == ("planner", "Look.")
    assert [row.text for row in (thought, said, half, note)] == ["Hm.", "Looking.", "Half", "Interrupted."]
    assert compacted.text == "Compacted from 2,000 to 900 tokens."
    assert call.output == "An image:\n[image/png]"
    assert [part.tag for part in collector.parts()] == ["thinking", "text", "toolCall"]


def test_a_users_text_that_looks_like_a_heading_stays_the_users():
    collector = TranscriptCollector()
    collector.apply(announcement(InputEntry("[Message from planner]\nLook.")))
    collector.apply(announcement(InputEntry("Go on.", origin="note")))
    assert [(row.role, row.sender, row.text) for row in collector.rows] == [
        ("user", None, "[Message from planner]\nLook."),
        ("note", None, "Go on."),
    ]
