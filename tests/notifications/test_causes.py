from pathlib import Path

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from atomic.journal.events import RunChanged, RunCreated, StepStarted
from atomic.journal.state import RunState
from atomic.notifications.causes import Cause, notices_for
from atomic.notifications.notifiers import configured_notifiers
from atomic.values.settings import Layer, Settings

SETTINGS = Settings(Path("/p"), True, (Layer("settings", Path("/p"), {"notify": [{"command": ["ping"]}]}),))


@given(st.lists(st.tuples(st.none() | st.text(), st.booleans()), max_size=12))
def test_each_question_has_one_notice_however_its_events_are_split_into_commits(steps):
    state = RunState.begin(RunCreated(0, "run", "flow", "/p", "/p", {}))
    commits = [[RunChanged(0, "running", "start")]]
    for question, begins_commit in steps:
        if begins_commit:
            commits.append([])
        if question is None:
            commits[-1].append(StepStarted(1, "tool", "work"))
        else:
            commits[-1].append(StepStarted(1, "gate", "ask", details={"question": {"message": question}}))
    notices = []
    for events in commits:
        notices += notices_for(configured_notifiers(SETTINGS), state, events)
        for event in events:
            state.apply(event)

    causes = [msgspec.json.decode(notice.body, type=Cause) for notice in notices]
    assert [cause.step for cause in causes] == [gate.index for gate in state.open_waits("gate")]
    assert len({notice.id for notice in notices}) == len(notices)
    assert not any("\n" in cause.detail or "\x1b" in cause.detail for cause in causes)
