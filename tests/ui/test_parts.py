"""The parts that need no terminal."""

import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from wcwidth import wcswidth

from atomic.agent.conversation import TranscriptEntry
from atomic.authoring.inputs import Parameter
from atomic.control.command_words import split
from atomic.control.tool import offered
from atomic.control.views import PendingInput, RunView
from atomic.models.protocol import Delta
from atomic.ui.chat.cards import DrawOptions, TranscriptBlock
from atomic.ui.chat.commands import COMMANDS
from atomic.ui.chat.conversation import ShownConversation
from atomic.ui.chat.panel import Panel
from atomic.ui.chat.transcript import TranscriptPane
from atomic.ui.chat.workflows import verbs
from atomic.ui.runs import TrackedRun
from atomic.ui.terminal.keys import DEFAULTS, KeyBindings, canonical
from atomic.ui.terminal.lines import CURSOR, abridged, cells, fit, length, paragraph, plain
from atomic.ui.terminal.theme import load_theme
from atomic.ui.widgets.dialogs import Picker, Row, confirm
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.form import Form
from atomic.ui.widgets.markdown import Markdown, code
from atomic.ui.widgets.stack import ViewStack
from atomic.ui.widgets.view import View
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.usage import NO_USAGE

texts = st.text("ab 中文🎉é\t\n\r\x1b\x07\x9b\u202e", max_size=120)


@given(texts, st.integers(1, 60))
def test_a_fitted_line_is_printable_and_exactly_as_wide_as_asked(text, width):
    assert wcswidth(shown := plain(fit([("", text)], width))) == width
    assert shown.isprintable()


@given(st.text("ab 中文🎉\n", max_size=200), st.integers(2, 40))
def test_wrapping_loses_nothing_but_spaces(text, width):
    rows = paragraph(text, width)
    assert all(length(row) <= width for row in rows)
    assert "".join("".join(map(plain, rows)).split()) == "".join(text.split())


@given(
    st.lists(st.sampled_from(["# Title\n", "words ", "\n", "\n\n", "- item\n", "```py\n", "> q\n", "|a|b|\n|-|-|\n"]))
)
def test_markdown_looks_the_same_streamed_or_whole(pieces):
    streamed = Markdown(30)
    for end in range(len(text := "".join(pieces))):
        streamed.lines(text[:end])
    assert streamed.lines(text) == Markdown(30).lines(text)


@given(
    texts,
    st.lists(st.sampled_from(["up", "down", "left", "right", "ctrl+w", "alt+d", "backspace", "home", "中", "ctrl+y"])),
)
@example("a", ["中"])
def test_the_editor_always_shows_its_cursor_and_undoes_everything(text, keys):
    editor = Editor(KeyBindings(), text)
    for key in keys:
        editor.key(key)
        rows = editor.draw(12, 3)
        assert sum(CURSOR in row for row in rows) == 1 and len(rows) <= 3
    for _ in keys:
        editor.key("ctrl+_")
    assert editor.text == text


def test_a_frame_of_ten_thousand_messages_draws_as_many_blocks_as_one_of_ten(monkeypatch):
    def blocks_drawn(count):
        transcript, drawn = TranscriptPane(), []
        conversation = ShownConversation(transcript)
        conversation.load(TranscriptEntry(n, "assistant", f"Message {n}") for n in range(count))
        conversation.apply(Delta("text", "Streaming"))
        with monkeypatch.context() as patch:
            patch.setattr(
                TranscriptBlock,
                "lines",
                lambda block, look, real=TranscriptBlock.lines: drawn.append(block) or real(block, look),
            )
            assert plain(transcript.draw(DrawOptions(80), 12)[-2]) == "● Streaming"
        return len(drawn)

    assert blocks_drawn(10_000) == blocks_drawn(10)


def test_a_reader_who_has_scrolled_up_is_not_moved_by_new_text():
    transcript = TranscriptPane()
    for number in range(50):
        transcript.add("note", str(number))
    transcript.draw(DrawOptions(80), 10)
    transcript.page(-1)
    before = transcript.draw(DrawOptions(80), 10)
    transcript.add("note", "new")
    assert transcript.draw(DrawOptions(80), 10) == before


def waiting_run(number, *messages):
    run_id = f"{number:08}-0000-0000-0000-000000000000"
    asked = tuple(
        PendingInput(prompt_id=m, kind="confirm", message=m, choices=None, name="g", run_id=run_id) for m in messages
    )
    facts = {"resumable": True, "result": None, "error": None, "usage": NO_USAGE, "started_at": 0, "elapsed": 1}
    return TrackedRun(RunView(run_id=run_id, name="ship", status="waiting", awaiting_input=asked, owner_pid=1, **facts))


@given(st.integers(1, 90), st.integers(-3, 40))
def test_the_panel_keeps_to_its_rows_and_every_run_can_be_reached(height, spare):
    runs, panel, seen = [waiting_run(number, "Sure?") for number in range(5)], Panel(KeyBindings()), ""
    for panel.top in range(25):
        rows = panel.draw(runs, 80, height, spare)
        assert 1 <= len(rows) <= max(1, min(10, height // 3))
        seen += "\n".join(plain(fit(row, 80)) for row in rows)
    assert all(f"/workflow connect {run.view.run_id}" in seen for run in runs)


def test_the_panel_previews_only_a_lone_question_and_nothing_when_narrow():
    def shown(width, *messages):
        return "\n".join(map(plain, Panel(KeyBindings()).draw([waiting_run(1, *messages)], width, 40, 40)))

    assert "“Sure?␛”" in shown(80, "Sure?\x1b")
    assert "One" not in shown(80, "One", "Two")
    assert shown(79, "Sure?") == " ▾ 1 background · 1 waiting"


def test_every_operation_is_a_verb():
    assert verbs().keys() == {each.name for each in offered()} | {"connect", "attach"}


def test_words_are_split_as_a_shell_does_and_json_stays_whole():
    assert split('a x="b c" y=["d", "e"] {"z": 1}') == ["a", "x=b c", 'y=["d", "e"]', '{"z": 1}']
    with pytest.raises(InvalidInput, match="quote is not closed"):
        split("goal='open")


def test_the_users_keys_replace_the_defaults_and_the_editors_win():
    keys = KeyBindings({"tui.editor.cursorUp": ["Alt+K"], "app.tools.expand": []})
    assert keys.editing(canonical("meta k")) == "cursorUp" and keys.editing("up") is None
    assert not keys.matches("alt+k", "app.workflows.scrollUp")
    assert keys.matches(canonical("meta page up"), "app.workflows.scrollUp")
    assert keys.label("app.tools.expand") == ""
    for wrong, words in [
        ({"app.exti": "f3"}, "app.exit"),
        ({"app.exit": "hyper+x"}, "is no key"),
        ({"app.exit": None}, "is no key"),
    ]:
        with pytest.raises(InvalidConfig, match=words):
            KeyBindings(wrong)


def test_a_theme_file_changes_its_base_and_a_wrong_one_names_the_cause(project, monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    (project / "themes").mkdir()
    (project / "themes/sea.json").write_text(json.dumps({"base": "light", "colors": {"accent": "#008080"}}))
    (project / "themes/bad.json").write_text(json.dumps({"colors": {"accent": "teal"}}))
    sea, light = (load_theme(name, lambda: [project]) for name in ("sea", "light"))
    assert sea.spec("accent").foreground == "#008080" and sea.spec("error") == light.spec("error")
    with pytest.raises(InvalidConfig, match="accent must be a colour"):
        load_theme("bad", lambda: [project])


def test_the_manual_names_every_command_and_action():
    manual = (Path(__file__).parents[2] / "docs/app.md").read_text()
    names = [*(f"`/{name}" for name in COMMANDS), *(f"{action.removeprefix('tui.editor.')}`" for action in DEFAULTS)]
    assert [name for name in names if name not in manual] == []


@given(texts, st.integers(3, 30))
def test_an_abridged_name_fits_and_keeps_its_end(text, width):
    name = abridged(text + "7", width)
    assert cells(name) <= width and name.endswith("7")


def test_the_last_line_of_a_diff_is_coloured_too():
    assert ("success verbatim", "+two") in code("+one\n+two\n", "diff", 40)[-1]


def test_a_low_screen_shows_the_question_before_its_heading():
    dialog = confirm(KeyBindings(), "Asking", "Merge it?")
    dialog.heading = ["a run's id", "its name"]
    assert "Merge it?" in "".join(map(plain, dialog.draw(40, 7)))


def test_a_form_stays_open_when_an_input_is_out_of_bounds():
    form = Form(KeyBindings(), "goal", "", [Parameter("rounds", int, 3, bounds=(("ge", 1),))], given={})
    form.key("0")
    form.key("enter")
    assert not form.closed.is_set() and "must be 1 or more" in form.problem


def test_a_choice_whose_row_has_gone_does_not_slip_to_another():
    picker = Picker(KeyBindings(), "Resume a run", [Row("a", "a"), Row("b", "b")])
    picker.key("down")
    for _ in range(2):
        picker.replace([Row("a", "a")])
    picker.key("enter")
    assert not picker.closed.is_set()


@pytest.mark.parametrize("expanded", [False, True])
def test_a_call_with_deeply_nested_arguments_is_drawn(expanded):
    for depth in range(100, 1100, 50):
        block = TranscriptBlock("tool", title="deep", arguments='{"a":' * depth + '"x"' + "}" * depth)
        assert "deep" in plain(block.lines(DrawOptions(80, expanded=expanded))[0])


def test_a_view_that_cannot_be_drawn_says_so_and_does_not_end_the_app():
    class Broken(View):
        def body(self, width, height):
            raise KeyError("step")

        def foot(self, width, height):
            return []

    views = ViewStack()
    views.start_with(Broken(views))
    assert "Atomic has a bug: KeyError('step')" in plain(views.draw(80, 24)[0])
