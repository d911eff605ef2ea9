import os
import subprocess
import sys

import pytest

from atomic.authoring.definition import workflow
from atomic.authoring.discovery.registry import Registry
from atomic.values.errors import InvalidConfig, InvalidDefinition, WorkflowNotFound
from atomic.values.settings import Settings, set_trusted
from tests.authoring.files import flow, write


@pytest.fixture
def mine(home):
    return home / ".atomic/agent"


@pytest.fixture
def ours(project):
    (project / ".atomic").mkdir()
    set_trusted(project, True)
    return project / ".atomic/workflows"


@pytest.fixture
def registry(project):
    return lambda **options: Registry(Settings.load(project), **options)


def origins(registry):
    return {found.workflow.name: found.origin for found in registry.all() if found.origin != "builtin"}


def problems(registry):
    return [each for each in registry.diagnostics if not each.source.startswith("atomic.builtin")]


def python(code, cwd):
    return subprocess.run([sys.executable, "-c", code], cwd=cwd, check=True, capture_output=True, text=True).stdout


def test_workflows_come_from_every_place(registry, project, ours, mine):
    @workflow
    async def hosted(ctx): ...

    flow(ours / "a.py")
    flow(mine / "workflows/b.py")
    flow(project / "team/c.py")
    flow(mine / "elsewhere/d.py")
    flow(project / "pack/workflows/e.py")
    flow(project / "trial/workflows/f.py")
    write(project / ".atomic/settings.json", {"workflowPaths": ["team"], "packages": ["pack"]})
    write(mine / "settings.json", {"workflowPaths": ["elsewhere/d.py"]})

    found = registry(extra=[hosted], packages=["trial"])

    assert origins(found) == {
        "hosted": "host",
        "c": "project",
        "a": "project",
        "d": "user",
        "b": "user",
        "f": "package",
        "e": "package",
    }
    assert found.package_folders() == [project / "trial", project / "pack"]
    assert problems(found) == []


async def test_the_nearest_of_one_name_wins_and_the_other_is_reported(registry, project, ours, mine):
    flow(ours / "review.py", returns="'project'")
    hidden = flow(mine / "workflows/review.py", returns="'user'")

    assert await registry().find("review", project).function(None) == "project"
    assert [(each.code, each.source) for each in problems(registry())] == [("DUPLICATE_NAME", str(hidden))]


def test_nothing_of_an_untrusted_project_is_imported(registry, project):
    for path in (".atomic/workflows/a.py", "team/b.py", "pack/workflows/c.py"):
        flow(project / path, above=f"open({str(project / 'ran')!r}, 'w').close()")
    write(project / ".atomic/settings.json", {"workflowPaths": ["team"], "packages": ["pack"]})
    found = registry()

    with pytest.raises(WorkflowNotFound, match="atomic trust"):
        found.find("a", project)
    found.reload()

    assert (origins(found), found.package_folders()) == ({}, [])
    assert not (project / "ran").exists()
    assert found.find(".atomic/workflows/a.py", project).name == "a"


def test_bad_files_leave_their_siblings_working(registry, project, ours):
    flow(ours / "good.py")
    flow(ours / "raises.py", above="1 / 0")
    flow(ours / "exits.py", above="raise SystemExit(3)")
    flow(ours / "mixed.py", above="@workflow\nasync def odd(ctx, *rest): ...")
    write(ours / "syntax.py", "def (")
    write(ours / "_private.py", "1 / 0")
    write(ours / "lib/helper.py", "1 / 0")
    write(project / ".atomic/settings.json", {"workflowPaths": ["gone"], "packages": 3})
    found = registry()

    assert list(origins(found)) == ["good", "mixed"]
    assert sorted((os.path.basename(each.source), each.code) for each in problems(found)) == [
        ("exits.py", "IMPORT_FAILED"),
        ("gone", "PATH_NOT_FOUND"),
        ("mixed.py", "INVALID_DEFINITION"),
        ("raises.py", "IMPORT_FAILED"),
        ("settings.json", "CONFIG_INVALID"),
        ("syntax.py", "IMPORT_FAILED"),
    ]
    with pytest.raises(WorkflowNotFound, match="ZeroDivisionError"):
        found.find("raises", project)
    with pytest.raises(WorkflowNotFound, match="Did you mean 'good'"):
        found.find("goood", project)


def test_a_failing_file_shows_only_the_users_frames(registry, project):
    write(project / "boom_helper.py", "x = 1\nraise KeyError('oops')")
    flow(project / "f.py", above="import boom_helper")

    with pytest.raises(InvalidDefinition) as failure:
        registry().find("f.py", project)

    frames = [line.strip() for line in str(failure.value).splitlines() if line.startswith("  File")]
    assert frames == [f'File "{project}/{name}.py", line 2, in <module>' for name in ("f", "boom_helper")]
    assert str(failure.value).endswith("KeyError: 'oops'")


def test_a_file_of_several_workflows_needs_a_name(registry, project):
    flow(project / "two.py", "first-one", above="@workflow\nasync def second(ctx): ...")

    with pytest.raises(WorkflowNotFound, match="second, first-one"):
        registry().find("two.py", project)
    assert registry().find("two.py:first-one", project).name == "first-one"
    assert registry().find("two.py:first_one", project).name == "first-one"


def test_an_imported_workflow_does_not_compete_with_the_files_own(registry, project, ours):
    flow(ours / "child.py")
    flow(ours / "parent.py", above="from child import child")

    assert registry().find(str(ours / "parent.py"), project).name == "parent"
    assert (list(origins(registry())), problems(registry())) == (["child", "parent"], [])


def test_the_agent_chooses_among_variants(registry, project, ours):
    for agent in ("claude", "opencode"):
        flow(ours / f"{agent}.py", "hello", options=f"agent={agent!r}")
    flow(ours / "plain.py")
    found = registry()

    assert found.find("hello", project, "opencode").agent == "opencode"
    assert found.find("plain", project, "opencode").name == "plain"
    for agent in (None, "copilot"):
        with pytest.raises(WorkflowNotFound, match="claude, opencode"):
            found.find("hello", project, agent)


@pytest.mark.parametrize(
    ("above", "returns"),
    [("from lib.words import WORD", "WORD"), ("def late():\n from lib.words import WORD\n return WORD", "late()")],
)
async def test_each_folder_has_its_own_helpers(registry, project, ours, mine, above, returns):
    for folder, name in ((ours, "a"), (mine / "workflows", "b")):
        write(folder / "lib/words.py", f"WORD = {name!r}")
        flow(folder / f"{name}.py", above=above, returns=returns)
    found = registry()
    found.all()

    assert [await found.find(name, project).function(None) for name in "abab"] == list("abab")


async def test_reload_sees_a_quick_edit_and_runs_in_flight_do_not(registry, project, ours):
    helper = write(ours / "lib/words.py", "WORD = 'old'")
    late = "import lib.words\ndef late():\n import lib.words\n return lib.words.WORD"
    flow(ours / "a.py", above=late, returns="late()")
    gone = flow(ours / "gone.py")
    found = registry()
    in_flight, before = found.find("a", project), helper.stat()

    write(helper, "WORD = 'new'")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    gone.rename(flow(ours / "added.py").with_suffix(".bak"))
    found.reload()

    assert list(origins(found)) == ["a", "added"]
    assert await found.find("a", project).function(None) == "new"
    assert await in_flight.function(None) == "old"
    assert not list(project.rglob("__pycache__"))


def test_a_fatal_reload_keeps_the_old_set(registry, project, ours):
    flow(ours / "a.py")
    found = registry()
    old = found.find("a", project)
    write(project / ".atomic/settings.json", "{broken")

    with pytest.raises(InvalidConfig):
        found.reload()
    assert found.find("a", project) is old


def test_reload_notices_that_trust_was_revoked(registry, project, ours):
    flow(ours / "a.py")
    found = registry()
    set_trusted(project, False)
    found.reload()

    assert origins(found) == {}


async def test_a_named_file_is_imported_again_only_after_an_edit(registry, project):
    flow(project / "f.py", returns="1")
    found = registry()
    assert found.find("f.py", project) is found.find("f.py", project)

    flow(project / "f.py", returns="2")
    assert await found.find("f.py", project).function(None) == 2


async def test_a_file_named_like_a_standard_module_does_not_replace_it(registry, project):
    sys.modules.pop("colorsys", None)
    flow(project / "colorsys.py", above="import colorsys as real", returns="real.ONE_THIRD")

    assert await registry().find("colorsys.py", project).function(None) == 1 / 3


def test_a_file_saved_on_windows_loads(registry, project):
    path = flow(project / "my flow.py", "mine")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))

    assert registry().find("my flow.py", project).name == "mine"


async def test_a_module_of_a_package_keeps_its_name_and_relative_imports(registry, project):
    write(project / "src/shop/__init__.py", "")
    write(project / "src/shop/prices.py", "TAX = 7")
    path = flow(project / "src/shop/bill.py", above="from .prices import TAX\nimport shop.prices", returns="TAX")

    found = registry().recover("bill", str(path), None)

    assert (found.function.__module__, await found.function(None)) == ("shop.bill", 7)


def test_a_named_file_has_the_same_module_in_every_process_and_scans_nothing(registry, project, mine):
    flow(project / "f.py")
    write(mine / "workflows/noisy.py", "print('scanned')")
    code = """
import pathlib, sys
from atomic.authoring.discovery.registry import Registry, Settings
here = pathlib.Path.cwd()
print(Registry(Settings.load(here)).find("f.py", here).function.__module__, "importlib.metadata" in sys.modules)
"""
    name = registry().find("f.py", project).function.__module__

    assert python(code, project) == f"{name} False\n"
    assert sys.modules[name].__file__ == str(project / "f.py")


async def test_recover_prefers_the_host_then_the_recorded_file_then_the_name(registry, project, mine):
    @workflow
    async def job(ctx):
        return "host"

    script = flow(project / "script.py", "job", returns="'file'", above="if __name__ == '__main__': 1 / 0")
    flow(mine / "workflows/job.py", returns="'name'")

    assert await registry(extra=[job]).recover("job", str(script), None).function(None) == "host"
    assert await registry().recover("job", str(script), None).function(None) == "file"
    script.unlink()
    assert await registry().recover("job", str(script), None).function(None) == "name"
    with pytest.raises(WorkflowNotFound, match=r"script\.py"):
        registry().recover("other", str(script), None)


def test_an_installed_distribution_offers_workflows_by_entry_point(registry, project, monkeypatch):
    site = project / "site-packages"
    path = flow(site / "acme_space/flows.py", "ship")
    write(site / "acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    write(site / "acme-1.dist-info/entry_points.txt", "[atomic.workflows]\na = acme_space.flows\nb = acme_gone\n")
    monkeypatch.syspath_prepend(site)
    found = registry()

    assert origins(found) == {"ship": "package"}
    assert [(each.code, each.source) for each in problems(found)] == [("IMPORT_FAILED", "acme_gone")]
    assert registry().recover("ship", str(path), None) is found.find("ship", project)


async def test_a_broken_file_does_not_let_a_further_workflow_of_its_name_run(runtime, home):
    folder = home / ".atomic/agent/workflows"
    folder.mkdir(parents=True)
    (folder / "loop_until_done.py").write_text("import no_such_module\n")
    with pytest.raises(InvalidDefinition, match=r"(?s)no_such_module.*remove it to use"):
        await runtime.start("loop-until-done")
