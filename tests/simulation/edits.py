"""The simulation, with an edit of the workflow's file after each crash."""

import contextlib
import random
from collections import Counter
from pathlib import Path

import attrs
import trio

import atomic
from tests.simulation.harness import FAULTS, Simulation
from tests.simulation.program import launch

SOURCE = Path(__file__).with_name("edited_flow.py").read_text()
FILE = Path("flow.py")
KINDS = ("request", "request", "captured", "extra", "comment", "field", "syntax error", "deletion")


class Editor:
    """Edits a workflow's file while its run is stopped. `seen` counts what became of the edits."""

    def __init__(self, file, dice, seen):
        self._file, self._dice, self._seen = file, dice, seen
        self._versions = [{}]
        self._on = {}
        self._code = None
        self.is_broken = False
        file.write_text(SOURCE)

    def edit(self, state, paths):
        """Edits the version that the run is on, or as teams do, the latest one, which it may never reach."""
        dice = self._dice
        self._seen["stayed"] += state.code.kept
        if state.code.current != self._code:
            self._seen["moved"] += self._code is not None
            self._code = state.code.current
            self._on = self._versions[-1]
        edits = dict(dice.choice([self._on, self._on, self._versions[-1]]))
        kind = dice.choice(KINDS)
        recent = [node.start.asked for node in state.nodes[-6:]]
        paths = sorted(paths) or ["none"]
        near = [path for path in paths if any(f'"{path}' in asked for asked in recent)]
        edits[kind, dice.choice(dice.choice([near or paths, paths]))] = len(self._versions)
        self.is_broken = kind in ("deletion", "syntax error")
        if kind == "deletion":
            self._file.unlink(missing_ok=True)
        elif kind == "syntax error":
            self._file.write_text(SOURCE + "(")
        else:
            self._versions.append(edits)
            field = max((number for (each, _), number in edits.items() if each == "field"), default=0)
            edited = SOURCE.replace("EDITS = {}", f"EDITS = {edits}").replace("captured_0", f"captured_{field}")
            self._file.write_text(edited)


@attrs.define(slots=False)
class EditedSimulation(Simulation):
    seen: Counter = attrs.Factory(Counter)
    """What became of the edits, so that a caller can tell what its seeds covered."""
    workflows = ()

    def before_start(self):
        self._editor = Editor(FILE, self._dice, self.seen)

    async def launch(self, runtime):
        with contextlib.suppress(atomic.InvalidInput):  # The file may be broken or gone.
            self._run_id = await launch(runtime, self.seed, f"{FILE}:generated")
        return self._run_id

    def after_crash(self, state):
        self._editor.edit(state, self.paths)

    def check_journal(self, state):
        super().check_journal(state)
        self.seen["replaced"] += len(state.code.predecessors)


async def check_seed_with_edits(seed):
    """Returns how often the seed's run crashed, moved to new code, stayed on old, and had a step replaced."""
    simulation, dice = EditedSimulation(seed), random.Random(seed)
    try:
        expected = await simulation.run([])
        for meddle in (False, True):
            plan = [(dice.randint(2, 6), dice.choice(FAULTS)) for _ in range(200)]
            with trio.fail_after(60):
                assert await simulation.run(plan, meddle=meddle) == expected, "the result differs"
    except BaseException as error:
        error.add_note(f"Seed {seed}, with edits")
        raise
    return simulation.seen + Counter(crashes=simulation.faults.total())
