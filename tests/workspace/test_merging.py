import errno
import os
import shutil
from pathlib import Path

import pytest

from atomic import FilesConflict
from atomic.journal.contents import content_id
from atomic.workspace.merging import absent, carry_out, plan
from tests.workspace.trees import Recording, lines, read_tree, write_tree

BEFORE = {
    "edited": lines(),
    "deleted/deep/file": b"gone\n",
    "script": b"true\n",
    "link": ("link", b"edited"),
    "file to folder": b"x",
    "folder to file/a": b"a",
    "link to folder": ("link", b".."),
    "picture": b"\0\1",
}
AFTER = {
    "edited": lines(2),
    "new/deep/file": b"",
    "script": ("executable", b"true\n"),
    "link": ("link", b"nowhere"),
    "file to folder/a": b"a",
    "folder to file": b"x",
    "link to folder/a": b"a",
    "picture": b"\0\2",
}


async def merge_in(processes, change):
    await carry_out(await plan(processes, Path.cwd(), change))


async def refusal(processes, change):
    before = read_tree(".")
    with pytest.raises(FilesConflict) as caught:
        await merge_in(processes, change)
    assert read_tree(".") == before
    return caught.value


async def test_every_kind_of_change_goes_in_and_comes_out_again(processes):
    write_tree(".", BEFORE)
    change = await Recording().add(BEFORE, AFTER).net(processes)
    await merge_in(processes, change)
    assert read_tree(".") == AFTER
    assert not Path("deleted").exists()
    await merge_in(processes, change.reversed())
    assert read_tree(".") == BEFORE


async def test_other_edits_and_permissions_are_kept(processes):
    write_tree(".", {"a": lines(15).replace(b"\n", b"\r\n")})
    Path("a").chmod(0o600)
    before, after = lines().replace(b"\n", b"\r\n"), lines(2).replace(b"\n", b"\r\n")
    await merge_in(processes, await Recording().add({"a": before}, {"a": ("executable", after)}).net(processes))
    assert Path("a").read_bytes() == lines(2, 15).replace(b"\n", b"\r\n")
    assert Path("a").stat().st_mode & 0o777 == 0o700


async def test_a_conflict_changes_nothing_and_names_each_file(processes):
    theirs = {"edited": b"other\n", "picture": b"\0\3", "folder to file/ignored": b"", "deleted/deep/file": b"more\n"}
    write_tree(".", BEFORE | theirs)
    error = await refusal(processes, await Recording().add(BEFORE, AFTER).net(processes))
    assert error.files == {
        "edited": "has other edits in or beside the same lines",
        "picture": "is binary, and has other edits",
        "folder to file": "cannot be made, because folder to file/ignored is in the way",
        "deleted/deep/file": "would be deleted, but has other edits",
    }


@pytest.mark.parametrize("failing", range(7))
async def test_a_write_that_fails_takes_back_those_before_it(processes, monkeypatch, failing):
    write_tree(".", BEFORE)
    replace, calls = os.replace, iter(range(100))

    def fail_once(source, target):
        if next(calls) == failing:
            raise OSError(errno.EIO, "The disk failed")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_once)
    error = await refusal(processes, await Recording().add(BEFORE, AFTER).net(processes))
    assert "The disk failed" in str(error)


async def test_an_edit_saved_after_the_plan_was_made_is_kept(processes):
    write_tree(".", BEFORE)
    planned = await plan(processes, Path.cwd(), await Recording().add(BEFORE, AFTER).net(processes))
    Path("picture").write_bytes(b"saved")
    with pytest.raises(FilesConflict, match="picture was edited just now"):
        await carry_out(planned)
    assert read_tree(".") == BEFORE | {"picture": b"saved"}


@pytest.mark.parametrize("path", ["../outside/a", "{outside}/a", ".git/hooks/a", "sub/.GIT/config", "link/a", "a\0"])
async def test_nothing_is_written_outside_the_folder_or_into_git(processes, project, monkeypatch, path):
    write_tree(".", {"outside/kept": b"", "inside/link": ("link", b"../outside")})
    monkeypatch.chdir("inside")
    path = path.format(outside=project / "outside")
    error = await refusal(processes, await Recording().add({}, {path: b"x"}).net(processes))
    assert list(error.files) == [path]
    assert os.listdir("../outside") == ["kept"]


async def test_nothing_is_written_through_a_link_that_the_change_itself_makes(processes, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    await refusal(processes, await Recording().add({}, {"a": ("link", bytes(outside)), "a/b": b"x"}).net(processes))
    assert not os.listdir(outside)


async def test_a_content_that_is_not_stored_is_absent_but_cannot_be_applied(processes):
    recording = Recording().add({}, {"large": b"large", "small": b"small"})
    del recording.contents[content_id(b"large")]
    change = await recording.net(processes)
    assert await absent(processes, Path.cwd(), change) == ["large", "small"]
    assert "large is too large for the journal" in str(await refusal(processes, change))


async def test_a_change_with_an_edit_on_top_is_not_absent(processes):
    change = await Recording().add(dict.fromkeys("abcd", lines()), dict.fromkeys("abcd", lines(2))).net(processes)
    write_tree(".", {"a": lines(2, 15), "b": lines(2, 3), "c": lines(), "d": lines(15)})
    assert await absent(processes, Path.cwd(), change) == ["c", "d"]


async def test_edits_that_cancel_out_are_no_change_even_around_someone_elses(processes):
    recording = Recording().add({"a": lines()}, {"a": lines(2), "scratch": b""}, shared=True)
    change = await recording.add({"a": lines(2, 15), "scratch": b""}, {"a": lines(15)}).net(processes)
    assert (change.files, change.shared) == ({}, frozenset())


async def test_someone_elses_edit_between_two_changes_is_no_part_of_the_net_change(processes):
    recording = Recording().add({"a": lines()}, {"a": lines(2)}).add({"a": lines(2, 15)}, {"a": lines(2, 8, 15)})
    change = await recording.net(processes)
    write_tree(".", {"a": lines(2, 8, 15)})
    await merge_in(processes, change.reversed())
    assert read_tree(".") == {"a": lines(15)}
    assert not change.mixed


async def test_an_edit_between_two_changes_that_cannot_be_told_apart_is_marked(processes):
    recording = Recording().add({}, {"a": lines()}).add({"a": lines(15)}, {"a": lines(2, 15)})
    assert (await recording.net(processes)).mixed == {"a"}


@pytest.mark.parametrize("finishes", [True, False], ids=["again", "back"])
async def test_wherever_a_kill_stops_a_merge_it_can_be_finished_or_taken_back(
    processes, project, monkeypatch, tmp_path_factory, finishes
):
    write_tree(".", BEFORE | {"edited": lines(15)})
    change = await Recording().add(BEFORE, AFTER).net(processes)
    states = []

    def copying_first(function):
        def wrapped(*arguments, **options):
            states.append(shutil.copytree(project, tmp_path_factory.mktemp("killed") / "folder", symlinks=True))
            return function(*arguments, **options)

        return wrapped

    planned = await plan(processes, project, change)
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "rmdir"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        await carry_out(planned)
    assert len(states) > len(change.files)

    expected = AFTER | {"edited": lines(2, 15)} if finishes else BEFORE | {"edited": lines(15)}
    for state in states:
        await carry_out(await plan(processes, state, change if finishes else change.reversed()))
        assert read_tree(state) == expected
