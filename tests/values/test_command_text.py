import pytest

from atomic.values.command_text import with_colours


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("at 50%\b\b\b100%", "at 100%"),
        ("12/80\b\b\b\b\b     \b\b\b\b\bdone", "done"),
        ("\x1b[31m|\x1b[0m\b-", "\x1b[31m\x1b[0m-"),
        ("one\nab\b\b\bc", "one\nc"),
    ],
)
def test_each_backspace_takes_back_one_character_of_its_line_and_no_colour(printed, shown):
    assert with_colours(printed) == shown
