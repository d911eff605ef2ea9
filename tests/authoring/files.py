"""Writes the files that users would."""

import json
import textwrap


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(content) if isinstance(content, str) else json.dumps(content))
    return path


def flow(path, name=None, *, returns="None", above="", options=""):
    function = (name or path.stem).replace("-", "_")
    header = f"from atomic.authoring.definition import workflow\n{textwrap.dedent(above)}\n"
    return write(path, f"{header}@workflow({options})\nasync def {function}(ctx):\n    return {returns}\n")
