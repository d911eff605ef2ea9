import random
import subprocess

import pytest

from atomic.journal.contents import content_id
from atomic.values.terminal import printable
from atomic.workspace.diffs import NO_NEWLINE, diff_of
from atomic.workspace.patches import exact_patch, readable_patch
from tests.workspace.trees import Recording, lines, read_tree, write_tree

NAMES = ["a", "a/b", "b c", "é/ü d", 'q"\\', "tab\t", "line\n", "\x1b[2J", "caf\udce9", "-x", " b/ c", "end "]
PIECES = [b"", b"a\n", b"b\r\n", b"\r", b"\0", b"\xe9\n", b"\x1b[2J", b"-- a/x\n", b"@@ -1 +1 @@\n", b"end", lines()]


def random_tree(chance):
    tree = {}
    for name in chance.sample(NAMES, 7):
        data = b"".join(chance.choices(PIECES, k=chance.randrange(4)))
        tree[name] = chance.choice([data, data, data, ("executable", data), ("link", chance.choice([b"x", b"y\xe9"]))])
    if "a/b" in tree:
        tree.pop("a", None)
    return tree


@pytest.mark.parametrize("seed", range(25))
async def test_git_apply_makes_the_same_bytes_from_a_patch_that_is_safe_to_print(processes, seed):
    chance = random.Random(seed)
    before, after = random_tree(chance), random_tree(chance)
    patch = exact_patch(await diff_of(processes, await Recording().add(before, after).net(processes)))
    write_tree(".", before)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), check=True)
    assert read_tree(".") == after
    assert printable(patch) == patch.replace("\r\n", "\n")


async def test_a_diff_has_renames_counts_and_hunks(processes):
    before = {"old": lines(), "edited": b"a\nb", "picture": b"\0", "large": b"1"}
    after = {"new": lines(2, 15), "edited": b"a\nc\nd", "picture": b"\0\0", "large": b"2"}
    recording = Recording().add(before, after)
    del recording.contents[content_id(b"2")]
    diffs = await diff_of(processes, await recording.net(processes))
    assert [(diff.old_path, diff.path, diff.status, diff.form, diff.added, diff.removed) for diff in diffs] == [
        ("edited", "edited", "modified", "text", 2, 1),
        ("large", "large", "modified", "too_large", 0, 0),
        ("old", "new", "renamed", "text", 2, 2),
        ("picture", "picture", "modified", "binary", 0, 0),
    ]
    assert diffs[0].hunks[0].text == b" a\n-b" + NO_NEWLINE + b"+c\n+d" + NO_NEWLINE
    assert [hunk.old_start for hunk in diffs[2].hunks] == [1, 13]
    assert "Binary files a/picture and b/picture differ\n" in readable_patch(diffs)
    assert "large" not in exact_patch(diffs)
