"""Runs a shell command for a test, as someone whom git knows."""

import os
import subprocess


def sh(command):
    identity = {f"GIT_{role}_{part}": "t@example.com" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    return subprocess.run(command, shell=True, check=True, capture_output=True, env=os.environ | identity).stdout
