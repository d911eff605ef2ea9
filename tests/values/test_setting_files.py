"""Files as people save, type and name them."""

from pathlib import Path

import pytest

from atomic import InvalidConfig, InvalidDefinition
from atomic.values.settings import read_config
from tests.support import finish, write_workflow


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('\n\n// Mine\n{"a": 1}', "line 3, column 1: JSON allows no comments"),
        ('{"a": 1 /* Mine */}', "no comments"),
        ('{"a": 1} # Mine', "no comments"),
        ('{"a": [1,\n]}', "no comma after the last item"),
        ('{"a": 1,}', "no comma after the last item"),
        ("{'a': 1}", "straight double quotes"),
        ('{"a": “b”}', "straight double quotes"),
        ('{"a": True}', "lower case"),
        (r'{"a": "C:\Users"}', "must be doubled"),
        ("```json\n{}\n```", "Markdown"),
        ('{"a": 1', "ends before"),
        ('{"sandbox": {"deny": ["a"]}, "sandbox": {}}', "'sandbox' is there twice"),
    ],
)
def test_a_mistake_in_a_json_file_is_named(text, cause):
    Path("settings.json").write_text(text)
    with pytest.raises(InvalidConfig, match=rf"settings\.json.*{cause}"):
        read_config(Path("settings.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("text", "data"), [('{"a": "é // b"}\r\n', {"a": "é // b"}), ("\r\n", {}), ("", {})])
def test_a_json_file_from_any_editor_is_read(encoding, text, data):
    Path("settings.json").write_text(text, encoding)
    assert read_config(Path("settings.json")) == data


@pytest.mark.parametrize("target", ["FLOW.PY", "FLOW.PY:shout", "shout", "package/Flow.Py"])
async def test_a_workflow_runs_whatever_the_case_of_its_extension(runtime, home, target):
    for folder in (home / ".atomic/agent/workflows", Path("package")):
        folder.mkdir(parents=True)
    Path("package/__init__.py").touch()
    file = home / ".atomic/agent/workflows/FLOW.PY" if target == "shout" else target.partition(":")[0]
    write_workflow("@workflow\nasync def shout(ctx):\n    return 'ran'\n", file)
    assert (await finish(runtime, target)).result == "ran"


async def test_a_plan_that_is_not_toml_shows_the_line_with_its_invisible_characters(runtime):
    Path("PLAN.TOML").write_text('cwd = "."\ntitle =\N{NO-BREAK SPACE}"Notes"\n')
    with pytest.raises(InvalidDefinition, match=r"(?s)not valid TOML.*title =\\xa0"):
        await runtime.start("PLAN.TOML")
