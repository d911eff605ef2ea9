"""Runs a command in the test's own process, which saves starting another."""

import json
import subprocess
import sys
from unittest import mock

from click.testing import CliRunner

from atomic.cli import output
from atomic.cli.root import root


def _reserve_captured_stdout():
    """The real one moves the process's file descriptors, which are pytest's here."""
    if not output.wants_json():
        output._json_stream, sys.stdout = sys.stdout, sys.stderr


class InProcess:
    """Is called as the `cli` fixture is. A command that stays with a run, or runs a batch, needs that fixture."""

    def __call__(self, *words, status=0):
        fresh = {"reserve_stdout": _reserve_captured_stdout, "_json_stream": None, "_has_printed_json": False}
        with mock.patch.multiple(output, **fresh):
            result = CliRunner().invoke(root, [*map(str, words)], prog_name="atomic", catch_exceptions=False)
        done = subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
        assert done.returncode == status, done
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)


in_process = InProcess()
