from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.authoring.discovery.packages import Package, PackageEntry, is_selected, with_selected
from atomic.values.errors import InvalidConfig
from tests.authoring.files import flow, write

FILES = ["workflows/a.py", "workflows/b.py", "extra/c.py"]
PATTERNS = st.tuples(st.sampled_from(["", "!", "+", "-"]), st.sampled_from([*FILES, "*", "a.py", "./extra/c.py"]))


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (None, "abc"),
        ([], ""),
        (["workflows/*"], "ab"),
        (["!b.py"], "ac"),
        (["!workflows/*", "+workflows/b.py"], "bc"),
        (["+./extra/c.py", "-extra/c.py"], "ab"),
    ],
)
def test_a_filter_selects_files(patterns, expected):
    assert "".join(Path(file).stem for file in FILES if is_selected(file, patterns)) == expected


@given(st.none() | st.lists(PATTERNS.map("".join), max_size=4), st.sampled_from(FILES), st.booleans())
def test_switching_one_file_changes_no_other(patterns, file, state):
    changed = with_selected(file, patterns, state)

    for each in FILES:
        assert is_selected(each, changed) == (state if each == file else is_selected(each, patterns))


def test_a_manifest_says_where_the_workflows_are(project):
    for file in ("workflows/a.py", "flows/b.py", "one.py"):
        flow(project / file)
    package = Package(PackageEntry("."), project)

    write(project / "pyproject.toml", "[project]\nname = 'x'")
    assert list(package.workflow_files()) == ["workflows/a.py"]
    write(project / "pyproject.toml", "\ufeff[tool.atomic]\r\nworkflows = ['./flows/', 'o*.py']")
    assert list(package.workflow_files()) == ["flows/b.py", "one.py"]


@pytest.mark.parametrize("value", ["['../other']", "['/flows']", "3", "[", "['a**b']", "['flws']"])
def test_a_bad_manifest_is_named(project, value):
    write(project / "pyproject.toml", f"[tool.atomic]\nworkflows = {value}")

    with pytest.raises(InvalidConfig, match=r"pyproject\.toml"):
        Package(PackageEntry("."), project).workflow_files()


@pytest.mark.parametrize(
    ("source", "url", "ref"),
    [
        ("https://git.test/a/b.git", "https://git.test/a/b.git", None),
        ("git+ssh://git@git.test/a/b@feature/x", "ssh://git@git.test/a/b", "feature/x"),
        ("git@git.test:a/b.git@v1", "git@git.test:a/b.git", "v1"),
    ],
)
def test_a_git_source_may_name_a_revision(project, source, url, ref):
    package = Package(PackageEntry(source), project)

    assert (package.name, package.git["url"], package.git["ref"]) == ("b", url, ref)
