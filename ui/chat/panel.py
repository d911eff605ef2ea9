"""The BACKGROUND panel below the editor: a card for each run."""

from collections import Counter
from collections.abc import Sequence

from atomic.ui.runs import Tracked, cost, mark
from atomic.ui.terminal.keys import Keys
from atomic.ui.terminal.lines import Line, clamp, hints, joined, rule, shorten, spread, window
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.values.terminal import one_line

MOST_ROWS, WIDE = 10, 80


def _status(run: Tracked) -> str:
    return "quit" if run.view.status == "paused" and not run.view.owner_pid else run.status


def _counts(runs: Sequence[Tracked]) -> Line:
    counts = Counter("waiting" if run.view.awaiting_input and run.working else _status(run) for run in runs)
    parts = [(STATUS_STYLES.get(name, "warning"), f"{n} {name}") for name, n in counts.items()]
    tools = sum(len(run.tools) for run in runs)
    return joined([*parts, ("muted", f"{tools} tool{'s' * (tools > 1)}" if tools else "")])


def _question(run: Tracked, width: int) -> list[Line]:
    questions = run.view.awaiting_input
    if not questions:
        return []
    several = questions[0].kind == "questionnaire" and len(questions[0].details["questions"]) > 1
    text = "" if several or len(questions) > 1 else one_line(questions[0].message, 400)
    preview = [("question", "“"), *shorten([("question", text)], width - 2), ("question", "”")]
    answer = [("muted", "Answer: "), ("accent", f"/workflow connect {run.view.run_id}")]
    return [preview if text else [("question", "It needs your attention.")], answer]


def _card(run: Tracked, width: int) -> list[Line]:
    view = run.view
    head = spread([mark(run.status), ("bold", view.label or view.name)], [("muted", view.run_id)], width)
    doing = [*view.active_stages[:4], *(f"{name} (tool)" for name in [*run.tools.values()][:3])]
    if (more := len(view.active_stages) + len(run.tools) - len(doing)) > 0:
        doing.append(f"… {more} more")
    facts = [view.progress, run.elapsed, cost(view.usage)]
    now = ", ".join(doing) if run.working else one_line(view.error.message if view.error else "")
    line = joined([(STATUS_STYLES[run.status], _status(run)), *(("muted", fact) for fact in facts), ("", now)])
    return [head, *([("", "  "), *shorten(row, width - 2)] for row in (line, *_question(run, width - 2)))]


class Panel:
    def __init__(self, keys: Keys) -> None:
        self._keys, self.top = keys, 0

    def draw(self, runs: Sequence[Tracked], width: int, height: int, spare: int) -> list[Line]:
        """`spare` is what the editor has left of the terminal's `height`."""
        if not runs:
            return []
        if width < WIDE:
            return [shorten([("muted", f" ▾ {len(runs)} background"), ("faint", " · "), *_counts(runs)], width)]
        label = self._keys.label
        scroll = "/".join(filter(None, [label("app.workflows.scrollUp"), label("app.workflows.scrollDown")]))
        rows = [rule([("muted bold", "BACKGROUND"), ("faint", " · "), *_counts(runs)], width - 1)]
        rows += [[("", " "), *row] for run in runs for row in _card(run, width - 2)]
        most = max(1, min(MOST_ROWS, height // 3, spare))
        keys = [(label("app.workflows.open"), "graph"), (scroll * (len(rows) >= most), "scroll")]
        rows.append([("", " "), *hints(keys, width - 2)])
        self.top = clamp(self.top, 0, len(rows) - most)
        return window(rows, self.top, width, most)
