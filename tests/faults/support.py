import subprocess

from click.testing import CliRunner

from atomic.cli.root import root


def in_process(*words, status=0):
    """Runs a command as the `cli` fixture does, without the cost of a new process.

    It is not for `--json`, which takes over the standard output of the whole process.
    """
    result = CliRunner().invoke(root, [*map(str, words)], prog_name="atomic", catch_exceptions=False)
    done = subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
    assert done.returncode == status, done
    return done
