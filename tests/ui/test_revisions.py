"""A plan in the real app."""

import atomic
from atomic.testing import ScriptedModel
from tests.authoring.plans.sample import ASKS_FOR_PATCH, REVISED, replans, submits, write_plan


def test_a_plans_graph_shows_its_phases_and_revisions(terminal):
    script = {"Implement": ASKS_FOR_PATCH, "Replan 1": replans(REVISED), "*": submits("Fine.")}
    run = atomic.run_sync(write_plan(), model=ScriptedModel(script))
    app = terminal(100, 60)
    app.start("connect", run.run_id)
    app.sees("Discovery", "Delivery", "Replanning", "v revisions")
    app.type("v")
    app.sees("applied as revision 2", "There is no index.", "Use SQL.", "+title = 'Verify'")
