"""What guides a person who is new to the command line."""

import re

from atomic.cli.root import root


def test_help_lists_each_command_once_under_its_job_with_the_everyday_ones_first(cli):
    shown = cli("--help").stdout.partition("Show this message and exit.")[2]
    titles = re.findall(r"^(\S.*):$", shown, re.MULTILINE)
    assert (titles[0], titles[-1]) == ("Run workflows", "For plans and their agents")
    assert sorted(re.findall(r"^  ([a-z-]+)  ", shown, re.MULTILINE)) == root.list_commands(None)
    assert "..." not in shown
