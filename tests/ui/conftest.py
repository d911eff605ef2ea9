import contextlib
import shutil

import pytest

from atomic.testing import serve_model
from tests.conftest import IN_CI
from tests.ui.tmux import Tmux, configure


@pytest.fixture
def terminal():
    """Opens a terminal of a given width. All are closed when the test ends."""
    if not shutil.which("tmux"):
        (pytest.fail if IN_CI else pytest.skip)("tmux is not installed")
    with contextlib.ExitStack() as stack:
        yield lambda width=80, height=32: stack.enter_context(contextlib.closing(Tmux(width, height)))


@pytest.fixture
def model():
    """Serves a script as the user's only model."""
    with contextlib.ExitStack() as stack:

        def serve(script):
            server = stack.enter_context(serve_model(script))
            server.write_models_json()
            configure("settings.json", '{"sessionSummary": {"enabled": false}}')
            return server

        yield serve
