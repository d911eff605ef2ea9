"""Calls the person back to the terminal when a run needs them or ends, and keeps the window's title up to date."""

import attrs

from atomic.control.views import RunView
from atomic.ui.terminal.screen import Terminal
from atomic.values.terminal import one_line

_STOPPED = ("completed", "skipped", "failed", "blocked", "crashed")
"""The statuses that a person is told of. The others follow from a request, so someone knows already."""


@attrs.frozen
class _Seen:
    name: str
    questions: frozenset[str]


class Attention:
    """Hears of every run that the app shows, from any view, and announces each piece of news once."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._live: dict[str, _Seen] = {}
        """The runs that are at work or ask something."""
        self._latest: dict[str, tuple[int, str]] = {}
        """The version and the status of each run, as last heard."""
        self._ending = ""
        """How the last run ended, until the user has pressed a key."""
        self.alerts = True
        """Whether to ring the bell and send notifications."""

    def note_run(self, run: RunView, *, is_news: bool) -> None:
        """Take in a view of a run. `is_news` is false for a run that was already so when the app came to look."""
        known_version, known_status = self._latest.get(run.run_id, (0, ""))
        if run.version < known_version:  # Two views follow the run, and this one is behind.
            return
        self._latest[run.run_id] = (run.version, run.status)
        name = one_line(run.label or run.name, 40)
        before = self._live.pop(run.run_id, None)
        if run.awaiting_input or run.status == "running":
            questions = frozenset(question.prompt_id for question in run.awaiting_input)
            self._live[run.run_id] = _Seen(name, questions)
        new_questions = [each for each in run.awaiting_input if not before or each.prompt_id not in before.questions]
        if is_news and run.status in _STOPPED and run.status != known_status:
            self._ending = f"{name} {run.status}"
            self._alert(self._ending, run.error.message if run.error else "")
        elif is_news and new_questions:
            self._alert(f"{name} needs an answer", new_questions[0].message)
        self.show_title()

    def note_key(self) -> None:
        """Take note that the user is back."""
        if self._ending:
            self._ending = ""
            self.show_title()

    def _alert(self, headline: str, detail: str) -> None:
        if self.alerts:
            self._terminal.alert(f"Atomic: {headline}", one_line(detail.strip().partition("\n")[0], 200))

    def show_title(self) -> None:
        """Put what matters most in the window's title: a question, an ending, or the runs at work."""
        asking = [run.name for run in self._live.values() if run.questions]
        working = [run.name for run in self._live.values()]
        if asking:
            state = f"? {asking[0]} needs an answer" if len(asking) == 1 else f"? {len(asking)} runs need an answer"
        elif self._ending:
            state = self._ending
        elif working:
            state = f"{working[0]} running" if len(working) == 1 else f"{len(working)} runs running"
        else:
            state = ""
        self._terminal.set_title(f"{state} · Atomic" if state else "Atomic")
