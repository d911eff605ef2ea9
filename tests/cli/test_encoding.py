import os

import pytest

FLOW = """
from atomic import workflow

@workflow
async def flow(ctx) -> str:
    print("printed \\u2014")
    return "caf\\xe9 \\u2014 done"
"""


@pytest.mark.parametrize(("setting", "dash"), [("latin-1", "\\u2014"), ("latin-1:replace", "?")])
def test_what_the_locale_lacks_goes_through_the_streams_error_handler(cli, project, setting, dash):
    (project / "flow.py").write_text(FLOW)
    printed = cli("run", "flow.py", env=os.environ | {"PYTHONIOENCODING": setting}, encoding="latin-1").stdout
    assert f"printed {dash}" in printed
    assert f"café {dash} done" in printed
