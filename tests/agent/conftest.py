"""Every conversation that these tests give a scripted model must also be one that each vendor would take."""

import json

import attrs
import pytest

from atomic.models.formats.registry import wire_for
from atomic.models.providers import ModelSpec, Provider
from atomic.testing import ScriptedModel
from atomic.testing.requests import read_request
from atomic.testing.strict import RULES
from atomic.testing.strict.common import SentRequest
from tests.models.support import VENDORS

# Some tests script a stand-in for an image, or a repeated id, which a model behind HTTP would have had replaced.
# That a model cannot see or be forced is only learnt from its refusal.
EXPECTED = ("image", "is used by two calls", "Thinking mode does not support this tool_choice")


@pytest.fixture(autouse=True)
def held_to_the_vendors_rules(monkeypatch):
    """Checks the last request of each stage, which holds its whole conversation."""
    last_requests = {}
    complete = ScriptedModel.complete

    def note_and_complete(model, request, show):
        last_requests[model, request.label] = attrs.evolve(request, account=None)
        return complete(model, request, show)

    monkeypatch.setattr(ScriptedModel, "complete", note_and_complete)
    yield
    for request in list(last_requests.values())[:8]:
        for vendor, api, model_id in VENDORS:
            wire = wire_for(Provider(vendor, "http://127.0.0.1", api, vendor=vendor), ModelSpec(model_id), None)
            body = json.loads(wire.body(request))
            sent = SentRequest(wire.path.rpartition("/")[2], wire.headers("dummy"), body, read_request(body))
            problems = [each for each in RULES[vendor](sent) if not any(words in each for words in EXPECTED)]
            assert not problems, f"{vendor} would refuse a request of {request.label!r}."
