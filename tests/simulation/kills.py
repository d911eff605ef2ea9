"""Real processes and real SIGKILL: `python -m tests.simulation.kills KILLS [--postgres BIN] [--first SEED]`.

Each seed is a repository with one run, which a webhook or a poll starts, in the checkout or in a worktree. A server
works on it until it is killed. Then the workflow is edited, and the next server has the webhook or the poll again.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import trio

import atomic
from atomic.actors.journal_writer import read_state
from atomic.journal.opening import open_store
from atomic.notifications import sender
from atomic.testing import ScriptedModel
from atomic.values.settings import Settings, set_trusted
from tests.simulation import edited_flow
from tests.simulation.edits import Editor
from tests.simulation.program import Witness, check_testimony, file_for, launch, model_script, play_outsider
from tests.triggers.support import SECRET, serving
from tests.workspace.trees import read_tree

USERS_FILES = {"committed": b"first", "uncommitted": b"mine"}


def lines_of(file):
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]]


class Round:
    """One seed's repository and run, and what its processes and its notifier have written down."""

    def __init__(self, journal, seed, seen):
        self.journal, self.seed, self.seen = journal, seed, seen
        self.dice = random.Random(seed)
        self.is_polled, self.in_worktree = seed % 2 == 0, seed % 4 >= 2
        self.project = Path(f"project{seed}").resolve()
        self.testimony, self.notices = Path(f"testimony{seed}").resolve(), Path(f"notices{seed}").resolve()
        self.testimony.touch()
        self.notices.touch()
        shutil.copytree("template", self.project)
        set_trusted(self.project, True)
        os.environ["POLLED_SEEDS"] = str(seed) if self.is_polled else ""
        os.environ["IN_WORKTREE"] = "yes" if self.in_worktree else ""
        self.editor = Editor(self.project / ".atomic/workflows/flow.py", self.dice, seen)

    def play(self):
        paths = set()
        expected = trio.run(undisturbed, self.seed, paths)
        while self.kill_a_server():
            state = self.stored_run()
            if state and state.status != "completed":
                self.seen["kills"] += 1
            else:
                self.seen["kills before or after the run"] += 1
            if state:
                self.editor.edit(state, paths)
        said = lines_of(self.testimony)
        check_testimony(said)
        trio.run(self.check_end, expected, said)
        shutil.rmtree(self.project)

    def stored_run(self):
        with contextlib.closing(open_store(self.journal, Settings.load(self.project))) as store:
            runs = store.scan(str(self.project), 0, 2)
            assert len(runs) <= 1, "one trigger started two runs"
            return read_state(store, runs[0].run_id) if runs else None

    def kill_a_server(self):
        """Returns false if the run was over first.

        The server is a fork, so that the kill finds it at work and not importing. The kill comes a random time after
        one of its commits, so a slow machine makes as much progress between kills as a fast one.
        """
        commits, tell_of_commit = os.pipe()
        if not (pid := os.fork()):
            try:
                trio.run(self.serve, lambda _: os.write(tell_of_commit, b"."))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(tell_of_commit)
        awaited = self.dice.randrange(12)
        for _ in range(awaited):
            if not select.select([commits], [], [], 120)[0] or not os.read(commits, 1):
                break
        time.sleep(self.dice.uniform(0, self.dice.choice([0.002, 0.02, 0.1])))
        os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.close(commits)
        assert status in (0, -signal.SIGKILL), "the server failed"
        return bool(status)

    async def serve(self, on_commit):
        """One server's life. It answers only the questions that it was notified of, so a lost notice stops the run."""
        file = self.testimony.open("a", buffering=1)
        notifier = {"command": ["sh", "-c", f"cat >> {self.notices}"], "on": ["question", "completed"]}
        options = {
            "cwd": self.project,
            "deps": Witness(lambda *said: file.write(json.dumps(said) + "\n")),
            "models": [ScriptedModel(model_script)],
            "settings": {"notify": [notifier]},
        }
        async with serving(self.journal, **options) as server:
            with server.runtime.on_commits(on_commit), trio.move_on_after(60):
                run_id = await self.trigger(server)
                await self.finish(server.runtime, run_id)
                while not self.notices_of("completed"):
                    await trio.sleep(0.01)
                return
            runs = [(run.status, run.error, run.awaiting_input) for run in await server.runtime.list_runs()]
            raise AssertionError(f"The run is stuck, or a notice was lost: {runs} {server.problems}")

    async def trigger(self, server):
        """Returns the run's id. While the workflow's file is broken, its triggers are not served."""
        if not (self.is_polled or self.editor.is_broken):
            reply = await server.post({"seed": self.seed}, headers={"X-GitHub-Delivery": "first"})
            assert reply.status_code == 202, reply.text
            return reply.json()["runId"]
        while not (runs := await server.runtime.list_runs()):
            await trio.sleep(0.01)
        return runs[0].run_id

    async def finish(self, runtime, run_id):
        def was_notified(question):
            return any(each["message"].endswith(f"asks: {question}") for each in self.notices_of("question"))

        while (run := await runtime.wait(run_id, timeout=0.2)).status != "completed":
            # Workers give up on a run after five deaths in one step. Then a person resumes it, as here.
            assert run.status not in ("failed", "blocked") or run.error.code == "crash_loop", run.error
            with contextlib.suppress(atomic.WorkflowRunOwnershipError):  # The last death may not be noticed yet.
                if any(each.message == "begin" for each in run.awaiting_input):
                    await runtime.send(f"workflow:{run_id}/**/agent", "use-v2", message_id="broadcast")
                await play_outsider(runtime, run, random, was_notified)
            await trio.sleep(0.01)

    def notices_of(self, kind):
        return [each for each in lines_of(self.notices) if each["kind"] == kind]

    async def check_end(self, expected, said):
        async with atomic.open_runtime(journal=self.journal, cwd=self.project, recover=False) as runtime:
            [run] = await runtime.list_runs()
            assert run.unwrap() == expected, "the result differs"
            assert len({each["id"] for each in self.notices_of("completed")}) == 1, "a repeat had another id"
            await self.check_files(runtime, run.run_id, said)
        told = [each["id"] for each in lines_of(self.notices)]
        self.seen.update(notices=len(set(told)), repeated_notices=len(told) - len(set(told)))

    async def check_files(self, runtime, run_id, said):
        """Each result that the body saw is in its file, and the journal has it: undo and apply go there and back."""
        tokens = {
            file_for(path): value.encode()
            for what, path, value in said
            if what == "saw" and re.fullmatch(r"[0-9a-f]{32}", str(value))
        }
        ran = {file_for(path) for what, path, _ in said if what == "ran"}
        tokens = {name: token for name, token in tokens.items() if name in ran}  # An error's text has no file.
        if self.in_worktree:
            assert self.files() == USERS_FILES, "a run in a worktree changed the checkout"
        if not (await runtime.diff(run_id)).files:
            assert (tokens, self.files()) == ({}, USERS_FILES), "the journal has none of the run's files"
            return
        if self.in_worktree:
            await runtime.apply(run_id, shared=True)
        at_end = self.files()
        assert (tokens | USERS_FILES).items() <= at_end.items(), "a file does not have its step's result"
        await runtime.undo(run_id, shared=True)
        assert self.files() == USERS_FILES, f"undo left {self.files()}"
        await runtime.apply(run_id, shared=True)
        assert self.files() == at_end, "apply made other files"
        self.seen["files"] += len(tokens)

    def files(self):
        return {path: content for path, content in read_tree(self.project).items() if not path.startswith(".atomic")}


async def undisturbed(seed, paths):
    """Returns the seed's result when nothing goes wrong, and adds the paths of its steps to `paths`."""
    options = {"deps": Witness(lambda *_: None, paths), "models": [ScriptedModel(model_script)]}
    async with atomic.open_runtime(journal=":memory:", workflows=[edited_flow.generated], **options) as runtime:
        run_id = await launch(runtime, seed, edited_flow.generated)
        while (run := await runtime.wait(run_id, timeout=1)).status not in ("completed", "failed"):
            await play_outsider(runtime, run, random)
        return run.unwrap()


def make_template():
    """Makes the repository that each round copies. Git ignores the workflow, whose edits are not the run's."""
    Path("template/.atomic/workflows").mkdir(parents=True)
    Path("template/.atomic/.gitignore").write_text("*")
    for name, content in USERS_FILES.items():
        Path("template", name).write_bytes(content)
    git = ["git", "-C", "template", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in ("init -q -b main --template=", "add committed", "commit -qm First"):
        subprocess.run([*git, *words.split()], check=True)


def warm_up(journal):
    """Takes one run to its end in this process, so that no fork has anything left to import."""
    trio.run(Round(journal, 1, Counter()).serve, lambda _: None)


def main(wanted, journal, first):
    # Each notice is sent singly and at once, so that a question can be matched with its notice.
    sender._LOOK_SECONDS, sender._MOST_SENT_SINGLY, sender._BURST = 0.02, 1000, 1000
    make_template()
    warm_up(journal)
    seen = Counter()
    for seed in itertools.count(first):
        try:
            Round(journal, seed, seen).play()
        except BaseException as error:
            error.add_note(f"Seed {seed}, after {dict(seen)}")
            raise
        if seen["kills"] >= wanted:
            return print(f"Seeds {first} to {seed}: {dict(seen)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int)
    parser.add_argument("--postgres", type=lambda text: Path(text).resolve(), help="PostgreSQL's folder of programs")
    parser.add_argument("--first", type=int, default=2, help="the first seed, from 2")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=os.defpath, SHARED_WORD=SECRET)
        os.chdir(home)
        journal = f"{home}/journal.sqlite"
        if arguments.postgres:
            from tests.postgres.server import Server

            journal = stack.enter_context(Server(arguments.postgres)).url
        main(arguments.kills, journal, arguments.first)
