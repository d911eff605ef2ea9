"""Plays one seed: two runs and a user take turns in a repository. Then it checks undo, diff, apply and fork."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import traceback
from collections import Counter
from pathlib import Path

import trio

import atomic
from atomic.testing import ScriptedModel
from tests.simulation.files.program import SHARED, Files, generate, generated, model_script, set_line
from tests.workspace.trees import read_tree, write_tree


class Scenario:
    def __init__(self, seed, scratch):
        self.chance = random.Random(seed)
        self.scratch = scratch
        self.folder = scratch / "project"
        self.actions = {"a": generate(self.chance, "a", 6), "b": generate(self.chance, "b", 3)}
        self.done = {"a": 0, "b": 0}
        self.runs = {}
        self.files = Files()
        self.without_a = Files()
        self.user_tokens = (f"user{number}" for number in itertools.count())
        self.seen = Counter()
        """What happened, so that a caller can tell what its seeds covered."""
        self.story = []

    def note(self, what, *details):
        self.seen[what] += 1
        self.story.append(" ".join(map(str, (what, *details))))

    def git(self, *words, **options):
        return subprocess.run(["git", *words], cwd=self.folder, check=True, capture_output=True, **options).stdout

    def with_runtime(self, work, folder=None, **options):
        """Each use is a new runtime, as each command is, so every answer is a resume."""

        async def main():
            async with atomic.open_runtime(
                journal=self.scratch / "journal.sqlite",
                cwd=folder or self.folder,
                models=[ScriptedModel(model_script)],
                workflows=[generated],
                recover=False,
                **options,
            ) as runtime:
                try:
                    return await work(runtime)
                except atomic.AtomicError as error:
                    return error

        return trio.run(main)

    def play(self):
        self.begin()
        while self.done["a"] < len(self.actions["a"]):
            moves = [self.step_a] * 3 + [self.user_edits] * 2 + [self.user_commits, self.user_leaves_the_branch]
            moves += [self.kill_a, self.step_b, self.step_both]
            self.chance.choice(moves)()
            self.check_files()
        if self.chance.random() < 0.5:
            self.user_edits()
        self.check_undo_and_apply()
        self.check_fork()

    def begin(self):
        write_tree(self.folder, self.files.tree())
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")
        self.git("add", "-A")
        self.git("commit", "-qm", "First")
        for path in ("private", "notes"):
            self.user_writes(path)
        for author in "ab":
            self.runs[author] = self.with_runtime(lambda runtime, author=author: self.start(runtime, author)).run_id

    async def start(self, runtime, author):
        return await runtime.wait(await runtime.start(generated, {"author": author, "actions": self.actions[author]}))

    def check_files(self):
        assert read_tree(self.folder) == self.files.tree()

    # What the runs do.

    def next_action(self, author):
        return next(iter(self.actions[author][self.done[author] :]), None)

    async def advance(self, runtime, author):
        """Have a run do its next action. Run `b` does not mind that `a` switches branches."""
        run_id = self.runs[author]
        for question in (await runtime.get_run(run_id)).awaiting_input:
            if question.message == f"Do {self.next_action(author)['token']}?":
                await runtime.answer(run_id, True)
        if (await runtime.get_run(run_id)).resumable:
            await runtime.resume(run_id, keep_files=author == "b")
        run = await runtime.wait(run_id)
        assert run.status in ("waiting", "completed"), run.error

    def step(self, *authors):
        async def advance_all(runtime):
            async with trio.open_nursery() as nursery:
                for author in authors:
                    nursery.start_soon(self.advance, runtime, author)

        for author in authors:
            self.note("step", self.next_action(author))
        self.with_runtime(advance_all)
        for author in authors:
            self.files.do(author, self.next_action(author))
            if author != "a":
                self.without_a.do(author, self.next_action(author))
            self.done[author] += 1

    def step_a(self):
        self.step("a")

    def step_b(self):
        if self.next_action("b"):
            self.step("b")

    def step_both(self):
        actions = [self.next_action("a"), self.next_action("b")]
        if None in actions or any(action["do"] in ("commit", "branch", "look", "derive") for action in actions):
            return
        if actions[0].get("path") != actions[1].get("path"):
            self.note("overlap")
            self.step("a", "b")

    def kill_a(self):
        """SIGKILL a process that works on the run: just after its call has written, or at one of its commits."""
        commit = self.chance.choice([None, None, 2, 3, 4, 5, 6])
        commits = itertools.count()

        async def advance_and_die(runtime):
            if commit is None:
                os.environ["DIE_AFTER_WRITING"] = str(os.getpid())
            with runtime.on_commits(lambda _: next(commits) == commit and os.kill(os.getpid(), signal.SIGKILL)):
                await self.advance(runtime, "a")

        if not (pid := os.fork()):
            try:
                os._exit(0 if self.with_runtime(advance_and_die) is None else 1)
            finally:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        self.note("kill" if status else "late kill", commit)
        if self.chance.random() < 0.5:
            self.user_writes("mine")
        self.step("a")

    # What the user does.

    def user_writes(self, path):
        action = {"do": "put", "path": path, "token": next(self.user_tokens)}
        self.note("user writes", path)
        (self.folder / path).write_text(action["token"])
        for files in (self.files, self.without_a):
            files.do("user", action)

    def user_edits(self):
        path = self.chance.choice([*SHARED, "one.txt", "notes", "private"])
        if path not in SHARED:
            return self.user_writes(path)
        line = "a" if self.chance.random() < 0.15 else "user"
        action = {"do": "line", "path": path, "token": next(self.user_tokens)}
        self.note("collision" if line == "a" else "user edits", path)
        set_line(self.folder / path, line, action["token"])
        for files in (self.files, self.without_a):
            files.do(line, action)

    def user_commits(self):
        self.note("user commits")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "The user's")

    def user_leaves_the_branch(self):
        """A run that has changed something does not go on while another branch is checked out."""
        if self.files.tree() == self.without_a.tree() or self.seen["kill"] or self.seen["overlap"]:
            return
        branch = self.git("branch", "--show-current", text=True).strip()
        self.note("user switches", branch)
        self.git("switch", "-q", "-C", "side")
        refusal = self.with_runtime(lambda runtime: runtime.resume(self.runs["a"]))
        assert isinstance(refusal, atomic.WorkflowRunNotResumableError), refusal
        assert branch in str(refusal)
        self.git("switch", "-q", branch)

    # What must hold in the end.

    def check_undo_and_apply(self):
        run_id = self.runs["a"]
        git_state = self.git("for-each-ref"), self.git("ls-files", "--stage")
        outcome = self.with_runtime(lambda runtime: runtime.undo(run_id))
        if isinstance(outcome, atomic.AtomicError):
            self.note("undo refused", outcome)
            assert self.seen["kill"] or self.seen["overlap"] or self.seen["collision"], outcome
            self.check_files()
            outcome = self.with_runtime(lambda runtime: runtime.undo(run_id, shared=True))
            if isinstance(outcome, atomic.AtomicError):
                assert outcome.code == "files_conflict"
                return self.check_files()
        else:
            self.note("undone")
            assert read_tree(self.folder) == self.without_a.tree()
            self.check_patch()
        outcome = self.with_runtime(lambda runtime: runtime.apply(run_id, shared=True))
        assert not isinstance(outcome, atomic.AtomicError), outcome
        if self.seen["overlap"]:  # A shared change may hold a draft that the other run made, and then removed alone.
            for path in SHARED:
                (self.folder / f"{path}.new").unlink(missing_ok=True)
        self.check_files()
        assert (self.git("for-each-ref"), self.git("ls-files", "--stage")) == git_state

    def check_patch(self):
        diff = self.with_runtime(lambda runtime: runtime.diff(self.runs["a"]))
        if diff.files and not any(file.shared for file in diff.files):
            self.git("apply", "--whitespace=nowarn", input=diff.patch.encode())
            self.check_files()
            self.with_runtime(lambda runtime: runtime.undo(self.runs["a"]))

    def check_fork(self):
        if self.seen["collision"]:
            return  # An edit on top of a tool node's is no loss, so a fork keeps it where a fresh run would not.
        if self.chance.random() < 0.5:
            self.note("undo before the fork", self.with_runtime(lambda runtime: runtime.undo(self.runs["a"])))
        twin = shutil.copytree(self.folder, self.scratch / "twin", symlinks=True)

        async def fork(runtime):
            return await runtime.wait((await runtime.fork(self.runs["a"], rerun=True)).run_id)

        async def run_afresh(runtime):
            return await self.start(runtime, "a")

        forked = self.with_runtime(fork, human_input=say_yes)
        assert not isinstance(forked, atomic.AtomicError), forked
        self.note("fork", [(node.name, node.not_reused) for node in forked.nodes if node.kind != "gate"])
        self.seen["reused"] += sum(node.reused for node in forked.nodes if node.kind != "gate")
        fresh = self.with_runtime(run_afresh, twin, human_input=say_yes)
        assert forked.unwrap() == fresh.unwrap()
        assert read_tree(self.folder) == read_tree(twin)


def say_yes(question):
    return True


def play(seed, scratch):
    """Play a seed in an empty folder, and return how often each thing happened."""
    scenario = Scenario(seed, Path(scratch))
    try:
        scenario.play()
    except BaseException as error:
        error.add_note("\n".join([f"Seed {seed}:", *scenario.story]))
        raise
    return scenario.seen
