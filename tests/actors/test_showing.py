"""What is kept for a subscriber that arrives late."""

from atomic.actors.showing import Showing
from atomic.agent.events import ToolStart, ToolUpdate


def test_of_a_tool_that_prints_without_end_only_its_start_and_its_latest_output_are_kept():
    feed = Showing()
    start = ToolStart("call", "bash")
    feed.publish((0, start))
    for number in range(1000):
        feed.publish((0, ToolUpdate("call", "bash", f"{number:>8000}")))

    first, *updates = (event for _, event in feed.so_far())
    assert first is start
    assert 12 < len(updates) <= 25
    assert [int(update.text) for update in updates] == list(range(1000 - len(updates), 1000))
