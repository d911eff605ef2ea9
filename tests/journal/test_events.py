from typing import get_args

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from atomic.journal import events
from atomic.journal.changes import Change
from atomic.journal.chats import SessionInfo
from atomic.journal.encoding import decode_events, encode_event
from atomic.journal.events import Event, RecordedError
from atomic.journal.fork_events import ForkPlan
from atomic.journal.released_files import Parcel, Refs
from atomic.journal.step_data import PromptRecipe
from atomic.values.budget import Budget
from atomic.values.usage import Usage

counts, numbers = st.integers(0, 2**40), st.floats(0, 1e12)
json = st.recursive(st.none() | st.booleans() | counts | st.text(), lambda inner: st.lists(inner, max_size=2))
refs = st.none() | st.builds(Refs, branch=..., tags=...)
SPECIAL = {
    "at": numbers,
    "until": st.none() | numbers,
    "quote": st.none(),
    "error": st.none() | st.builds(RecordedError, exception=json),
    "usage": st.builds(Usage, input=counts, cost=numbers),
    **dict.fromkeys(["budget", "chosen"], st.none() | st.builds(Budget, tokens=counts)),
    **dict.fromkeys(["inputs", "result", "value"], json),
    **dict.fromkeys(["cap", "through"], counts),
    "details": st.none() | st.fixed_dictionaries({"timeout": st.none() | numbers}, optional={"receive": st.just(True)}),
    "recipe": st.none() | st.text() | st.builds(PromptRecipe),
    "info": st.builds(SessionInfo),
    "setup": st.builds(events.StageSetup, tools=st.none() | st.tuples(st.text()), permissions=json),
    "reply": st.builds(events.Posted, at=numbers),
    "plan": st.builds(ForkPlan, replies=st.dictionaries(counts, json), repeated=..., bases=...),
    # Left to itself, Hypothesis would pass a struct's placeholder for a default factory as if it were a value.
    "change": st.builds(Change, files=..., heads=..., tags=..., appeared=...),
    "parcel": st.none() | st.builds(Parcel, changed=..., committed=..., bundle=..., tree=..., patch=..., names=refs),
}


def any_event(kind):
    if kind is events.BudgetChanged:
        return st.builds(kind, at=numbers, budget=st.builds(Budget, tokens=counts), actor=...)
    return st.builds(kind, **{field.name: SPECIAL.get(field.name, ...) for field in msgspec.structs.fields(kind)})


@given(st.lists(st.one_of(map(any_event, get_args(Event))), max_size=6))
def test_every_field_of_every_event_reads_back_as_it_was_written(history):
    rows = [encode_event(event) for event in history]
    assert decode_events(rows) == history


def test_a_field_with_its_default_takes_no_room():
    stored = encode_event(events.Spent(1.5, 0, Usage(input=3)))
    assert stored == b'{"type":"spent","at":1.5,"step":0,"usage":{"input":3}}'
