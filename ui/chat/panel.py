"""The BACKGROUND panel below the editor, which has a card for each run."""

from collections import Counter
from collections.abc import Sequence

from atomic.ui.runs import TrackedRun, cost_text, status_mark
from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import Line, clamp, hints, joined, rule, shorten, spread, window
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.values.plurals import counted
from atomic.values.terminal import one_line

_MOST_ROWS = 10
_COLUMNS_FOR_CARDS = 80
"""A narrower screen gets one line of counts."""


class Panel:
    """Draws the project's runs, and keeps how far the user has scrolled them."""

    def __init__(self, keys: KeyBindings) -> None:
        self._keys = keys
        self.top = 0

    def draw(self, runs: Sequence[TrackedRun], width: int, height: int, spare: int) -> list[Line]:
        """Return the panel's rows. `spare` is what the editor has left of the screen's `height`."""
        if not runs:
            return []
        if width < _COLUMNS_FOR_CARDS:
            return [shorten([("muted", f" ▾ {len(runs)} background"), ("faint", " · "), *_counts(runs)], width)]
        rows = [rule([("muted bold", "BACKGROUND"), ("faint", " · "), *_counts(runs)], width - 1)]
        for run in runs:
            rows += [[("", " "), *row] for row in _card(run, width - 2)]
        room = max(1, min(_MOST_ROWS, height // 3, spare))
        keys = [(self._keys.label("app.workflows.open"), "graph")]
        if len(rows) >= room:
            labels = [self._keys.label("app.workflows.scrollUp"), self._keys.label("app.workflows.scrollDown")]
            keys.append(("/".join(label for label in labels if label), "scroll"))
        rows.append([("", " "), *hints(keys, width - 2)])
        self.top = clamp(self.top, 0, len(rows) - room)
        return window(rows, self.top, width, room)


def _status_word(run: TrackedRun) -> str:
    if run.view.status == "paused" and not run.view.owner_pid:
        return "quit"
    return run.status


def _counts(runs: Sequence[TrackedRun]) -> Line:
    """Return how many runs have each status, and how many tool nodes are running."""
    counts = Counter("waiting" if run.view.awaiting_input and run.working else _status_word(run) for run in runs)
    parts = [(STATUS_STYLES.get(status, "warning"), f"{count} {status}") for status, count in counts.items()]
    tools = sum(len(run.running_tools) for run in runs)
    if tools:
        parts.append(("muted", counted(tools, "tool")))
    return joined(parts)


def _card(run: TrackedRun, width: int) -> list[Line]:
    view = run.view
    head = spread(
        [status_mark(run.status), ("bold", view.label or view.title or view.name)], [("muted", view.run_id)], width
    )
    facts = [
        (STATUS_STYLES[run.status], _status_word(run)),
        ("muted", view.progress),
        ("muted", run.elapsed),
        ("muted", cost_text(view.usage)),
    ]
    if run.working:
        facts.append(("", _active_steps(run)))
    elif view.status == "waiting" and run.is_held:
        count = run.stage_counts["paused"]
        facts.append(("warning", f"{counted(count, 'stage')} paused"))
    elif view.error:
        facts.append(("", one_line(view.error.message)))
    rows = [joined(facts), *_question_rows(run, width - 2)]
    return [head, *([("", "  "), *shorten(row, width - 2)] for row in rows)]


def _active_steps(run: TrackedRun) -> str:
    stages = run.view.active_stages
    tools = list(run.running_tools.values())
    names = [*stages[:4], *(f"{name} (tool)" for name in tools[:3])]
    left_out = len(stages) + len(tools) - len(names)
    if left_out:
        names.append(f"… {left_out} more")
    return ", ".join(names)


def _question_rows(run: TrackedRun, width: int) -> list[Line]:
    """Return how to answer the run's open questions. A question is quoted only if it is the only one."""
    questions = run.view.awaiting_input
    if not questions:
        return []
    first = questions[0]
    has_several = len(questions) > 1 or (first.kind == "questionnaire" and len(first.details["questions"]) > 1)
    text = one_line(first.message, 400)
    if text and not has_several:
        preview = [("question", "“"), *shorten([("question", text)], width - 2), ("question", "”")]
    else:
        preview = [("question", "It needs your attention.")]
    return [preview, [("muted", "Answer: "), ("accent", f"/workflow connect {run.view.run_id}")]]
