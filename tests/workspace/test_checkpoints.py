import os
import random
from pathlib import Path

import pytest

from atomic.journal.changes import Change, Head
from atomic.journal.contents import content_id
from atomic.values import limits
from atomic.workspace.checkpoint_store import (
    CheckpointStore,
    checkpoints_home,
    contents_of,
    free_checkpoints,
    keep_checkpoints,
    load_checkpoint,
)
from atomic.workspace.checkpoints import change_between
from atomic.workspace.file_versions import signature_of
from atomic.workspace.scanning import FolderScanner
from tests.support import until
from tests.workspace.shell import sh
from tests.workspace.trees import read_tree, write_tree


def scanner(run="run", hidden=()):
    return FolderScanner(Path.cwd(), CheckpointStore([run]), hidden)


def tree_of(checkpoint):
    """The files of a checkpoint as `read_tree` gives those of a folder."""
    data = contents_of(checkpoint, [version.content for version in checkpoint.files.values()])
    return {
        path: data[version.content] if version.kind == "file" else (version.kind, data[version.content])
        for path, version in checkpoint.files.items()
    }


@pytest.fixture
def repository():
    sh("git init -q -b main; echo one > file; echo '*.log\nbuild/' > .gitignore; git add .; git commit -qm First")


OLD = "touch -d 2020-01-01 *; git update-index -q --refresh;"
"""Makes git trust the times of the files, and so not read them."""
CONVERSIONS = {
    "autocrlf": f"git config core.autocrlf true; rm file; git checkout file; {OLD}",
    "text=auto": f"echo '* text=auto' > .gitattributes; printf 'one\\r\\n' > file; git add .; {OLD}",
    "a filter that keeps the size": f"""git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge cat
        echo 'file filter=up' > .git/info/attributes; git add --renormalize .; {OLD}""",
    "assume-unchanged": "git update-index --assume-unchanged file; echo two > file",
    "skip-worktree": "git update-index --skip-worktree file; rm file",
    "no file modes": "git config core.filemode false; chmod +x file",
    "a conflict": """git switch -qc other; echo a > file; git commit -qam a; git switch -q main; echo b > file
        git commit -qam b; git merge other || true""",
    "intent to add": "echo new > new; git add -N new",
    "a split index": f"git update-index --split-index; {OLD}",
    "a sparse index": """mkdir in out; echo 1 > in/a; echo 2 > out/b; git add .; git commit -qm More
        git sparse-checkout set --sparse-index in""",
    "a shallow, partial clone": """echo two > file; git commit -qam Second; git config uploadpack.allowFilter true
        git clone -q --depth 1 --filter=blob:none file://$PWD ~/clone; rm -rf .git; mv ~/clone/.git .""",
    "no commit yet": "rm -rf .git; git init -q; git add file",
    "sha256": "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm First",
    "a tracked file that is ignored": "echo kept > kept.log; git add -f kept.log",
}


@pytest.mark.parametrize("setting", CONVERSIONS)
def test_a_checkpoint_has_the_exact_bytes_whatever_git_is_told(repository, setting):
    sh(CONVERSIONS[setting])
    folder = scanner()
    assert tree_of(folder.take()) == read_tree(".")
    Path("file").write_bytes(b"ten\r\n")
    assert tree_of(folder.take()) == read_tree(".")


def test_a_checkpoint_leaves_the_repository_alone_and_runs_none_of_its_programs(repository):
    sh("git init -q inner; cd inner; echo one > file; git add .; git commit -qm First")
    for folder in (".", "inner"):
        sh(f"""cd {folder}; echo '* filter=bad diff=bad' > .gitattributes; echo two > file
            for key in filter.bad.clean core.fsmonitor diff.bad.textconv; do git config $key 'touch ~/ran; cat'; done
            printf '#!/bin/sh\\ntouch ~/ran' > .git/hooks/post-index-change; chmod +x .git/hooks/post-index-change""")
    before = [read_tree(".git"), read_tree("inner/.git")]
    assert tree_of(scanner().take()) == read_tree(".")
    assert [read_tree(".git"), read_tree("inner/.git")] == before
    assert not (Path.home() / "ran").exists()
    assert checkpoints_home().stat().st_mode & 0o077 == 0


def test_a_change_has_the_edits_and_commits_of_submodules(repository, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    sh(f"cd {library}; git init -q; echo one > code; echo out > .gitignore; git add .; git commit -qm First")
    sh(f"git -c protocol.file.allow=always submodule -q add {library} lib; git commit -qm Library")
    folder = scanner()
    before = folder.take()
    sh("cd lib; echo two > code; touch out; git commit -qam Second")
    change = change_between(before, folder.take())
    assert (list(change.files), list(change.heads), change.appeared) == (["lib/code"], ["lib"], ("lib/out",))

    sh("git submodule -q deinit -f lib")
    before = folder.take()
    sh("git submodule -q update --init")
    assert change_between(before, folder.take()) == Change()


def test_an_edit_is_seen_however_soon_it_comes_and_whatever_time_it_is_given(repository):
    folder = scanner()
    for number in range(8):
        for name in ("file", "untracked"):
            Path(name).write_text(f"{number:3}\n")
            os.utime(name, (1e9, 1e9))
        assert tree_of(folder.take()) == read_tree(".")


def test_an_ignored_folder_is_one_name_and_an_edit_of_the_rules_moves_no_file(repository):
    folder = scanner()
    first = folder.take()
    write_tree(".", {"build/a/b": b"", "secret.log": b"private", "notes": b"", "__pycache__/x.pyc": b""})
    second = folder.take()
    assert change_between(first, second).appeared == ("build/", "secret.log")
    Path(".gitignore").write_text("notes\n")
    change = change_between(second, folder.take())
    assert (list(change.files), change.appeared, change.vanished) == ([".gitignore"], (), ())


def test_a_link_is_never_followed_out_of_the_folder(repository, home):
    write_tree(home, {"keys/config": b"private"})
    sh("mkdir keys; echo one > keys/config; git add .; git update-index --assume-unchanged keys/config")
    sh("rm -r keys; ln -s ~/keys keys; mkfifo pipe")
    assert set(scanner().take().files) == {".gitignore", "file", "keys"}


def test_atomics_own_files_are_in_no_checkpoint(repository, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write_tree(".", {"runs [1].db": b"", "runs [1].db-wal": b"", ".atomic/agent/auth.json": b"key"})
    sh("git add -f runs*db")
    checkpoint = scanner(hidden=[Path("runs [1].db").absolute()]).take()
    assert (set(checkpoint.files), checkpoint.ignored) == ({".gitignore", "file"}, set())


def test_a_file_over_the_stated_size_is_only_hashed(repository, monkeypatch):
    monkeypatch.setattr(limits, "STORED_FILE_BYTES", 1000)
    Path("huge").write_bytes(b"x" * 1001)
    checkpoint = scanner().take()
    assert checkpoint.version_of("huge").content == content_id(b"x" * 1001)
    assert contents_of(checkpoint, [content_id(b"x" * 1001)]) == {}


def test_outside_git_a_checkpoint_lists_names_up_to_the_stated_number(monkeypatch):
    monkeypatch.setattr(limits, "LISTED_FILES", 6)
    write_tree(".", {"old": b"1", "gone": b"", "same": b""})
    folder = scanner()
    before = folder.take()
    os.remove("gone")
    write_tree(".", {"old": b"22", "few/a": b"", **{f"many/{number}": b"" for number in range(9)}})
    after = folder.take()
    assert change_between(before, after) == Change(appeared=("few/a", "many/", "old"), vanished=("gone",))

    sh("rm -r many; git init -q -b main")
    change = change_between(after, folder.take())
    assert (change.files, change.appeared, change.heads[""].after) == ({}, (), Head("main", None))


def test_checkpoints_and_their_contents_go_with_the_last_run_that_uses_them(repository):
    Path("untracked").write_text("mine")
    first, second = scanner("first").take(), scanner("second").take()
    keep_checkpoints([first.id], "fork")
    free_checkpoints("first")
    free_checkpoints("second")
    assert (tree_of(load_checkpoint(first.id)), load_checkpoint(second.id)) == (read_tree("."), None)
    free_checkpoints("fork")
    assert read_tree(checkpoints_home()) == {"swept": b""}


NAMES = ["a", "b c", "d/e", "d/f/g", "line\nbreak", '"quoted"', "-dash", "ünï", os.fsdecode(b"caf\xe9"), ":(glob)*"]


@pytest.mark.parametrize("seed", range(2))
def test_every_checkpoint_is_the_folder_as_it_was_and_can_be_loaded_again(repository, seed):
    chance = random.Random(seed)
    folder = scanner()
    taken = []
    for _ in range(20):
        for name in chance.sample(NAMES, 2):
            Path(name).unlink(missing_ok=True)
            if kind := chance.choice(["file", "file", "executable", "link", None]):
                write_tree(".", {name: (kind, b"%d" % chance.randrange(3))})
        if command := chance.choice(
            ["git add -A", "git add -A; git commit -qm More", "git stash", "git reset", "", ""]
        ):
            sh(f"{command} || true")
        taken.append((folder.take().id, read_tree(".")))
    for checkpoint_id, tree in taken:
        assert tree_of(load_checkpoint(checkpoint_id)) == tree


def test_the_checkpoints_of_a_journal_that_was_removed_go_a_day_later(repository, home):
    (home / "kept").touch()
    stores = [CheckpointStore(["run"], home / name) for name in ("kept", "removed")]
    for path in (checkpoints_home() / "swept", *(store.path / "journal" for store in stores)):
        os.utime(path, (0, 0), follow_symlinks=False)
    CheckpointStore(["next"])
    assert [store.path.exists() for store in stores] == [True, False]


def test_a_large_file_is_read_once_on_a_host_and_again_when_it_changes(repository, monkeypatch):
    monkeypatch.setattr(limits, "STORED_FILE_BYTES", 10)
    for data in (b"x" * 11, b"y" * 11):
        Path("huge").write_bytes(data)
        until(lambda: signature_of(os.stat("huge")))
        assert scanner().take().version_of("huge").content == content_id(data)
    monkeypatch.delattr("hashlib.file_digest")
    assert scanner().take().version_of("huge").content == content_id(b"y" * 11)


def test_each_version_of_a_large_file_can_be_read_back(repository):
    chance = random.Random(0)
    folder = scanner()
    taken = []
    for size in (20_000, 10, 15_000, 15_000, 10):
        with open("large", "ab") as file:
            file.write(chance.randbytes(size))
        taken.append((folder.take(), read_tree(".")))
    assert [tree_of(checkpoint) for checkpoint, _ in taken] == [tree for _, tree in taken]
