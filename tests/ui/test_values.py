"""How values, patches and output are laid out."""

from hypothesis import given
from hypothesis import strategies as st

from atomic.control.file_views import ChangedFile
from atomic.ui.terminal.lines import beside, length, plain
from atomic.ui.terminal.selection import MouseSelection
from atomic.ui.terminal.theme import Theme
from atomic.ui.widgets.diffs import DiffPane, patch_rows
from atomic.ui.widgets.output import output_lines
from atomic.ui.widgets.values import laid_out

PIECES = [
    "a",
    "界",
    " ",
    "\t",
    "\n",
    "\r",
    "\x1b[",
    "38;5;",
    "48;2;9;",
    "999",
    "m",
    "- ",
    "# ",
    "@@ -1 +1 @@",
    "+",
    "`",
]
texts = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@given(values, st.integers(30, 70))
def test_any_value_fits_its_width_in_styles_that_the_terminal_takes(value, width):
    theme = Theme()
    for row in laid_out(value, width):
        assert length(row) <= width
        assert all(theme.spec(style) for style, _ in row)


def test_text_with_no_sign_of_markdown_keeps_its_underscores_and_spaces():
    text = "FAILED __init__.py\n    assert 2*3*4"
    assert "\n".join(map(plain, laid_out(text, 40))) == text


def test_a_colour_lasts_over_lines_until_it_is_reset():
    lines = output_lines("\x1b[1;38;2;255;0;0ma\nb\x1b[22;44mc\x1b[md")
    assert lines[1] == [("palette:196 bold", "b"), ("palette:196 on:palette:4", "c"), ("", "d")]


def test_paging_through_a_diff_shows_every_character_of_a_very_long_line():
    pane = DiffPane([ChangedFile(path="a.js", status="added")], [f"@@ -0,0 +1,2 @@\n+{'§' * 3000}\n+end\n"])
    seen = ""
    while "+end" not in seen:
        seen += "".join(map(plain, pane.draw(76, 14)))
        pane.key("pagedown")
    assert seen.count("§") == 3000


def test_a_drag_in_one_pane_copies_its_diff_without_numbers_or_the_other_pane():
    rows = patch_rows("@@ -0,0 +1,2 @@\n+\tone two three four five\n+six\n", 20)
    selection = MouseSelection()
    selection.highlight(beside([[("", "graph")]] * 3, 10, rows, len(rows)))
    selection.press(13, 0)
    selection.drag(60, len(rows) - 1)
    assert selection.text() == "\tone two three four five\nsix"
