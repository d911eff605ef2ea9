import contextlib
import os
import signal
import subprocess
import sys

import pytest
import trio

from atomic.system import groups
from atomic.system.processes import CannotStart, Finished, Processes, TooMuchOutput
from tests.system.support import living, unique_sleep, until


async def test_text_runs_in_the_shell_and_a_list_does_not(processes, project):
    done = await processes.run("pwd; echo $A >/dev/stderr; echo b >&2; exit 3", cwd=project, env={"A": "a"})
    assert done == Finished(3, f"{project}\n", "a\nb\n")
    assert (await processes.run(["echo", "$HOME; *"])).stdout == "$HOME; *\n"


async def test_input_larger_than_a_pipe_arrives_whole_and_may_go_unread(processes):
    text = "é" * 500_000
    assert (await processes.run("cat", input=text)).stdout == text
    assert (await processes.run("true", input=text)).exit_code == 0
    assert (await processes.run("cat")).stdout == ""


@pytest.mark.parametrize(
    ("command", "cwd", "named"), [(["no-such"], None, "no-such"), ("true", "gone", "gone"), ("a\0", None, "null")]
)
async def test_a_command_that_cannot_start_names_the_cause(processes, command, cwd, named):
    with pytest.raises(CannotStart, match=named):
        await processes.run(command, cwd=cwd)


async def test_endless_output_is_an_error_and_stops_the_command(processes):
    sleep = unique_sleep()
    with pytest.raises(TooMuchOutput, match="64 MiB"):
        await processes.run(f"{sleep} & yes")
    assert not living(sleep)


async def test_a_server_outlives_its_shell_and_can_print_until_close(processes, project):
    sleep = unique_sleep()
    server = f"until [ -e go ]; do sleep 0.01; done; head -c 1000000 /dev/zero && touch printed; {sleep}"
    assert (await processes.run(f"({server}) & echo started")).stdout == "started\n"
    (project / "go").touch()
    await until((project / "printed").exists)
    await until(lambda: living(sleep))
    await processes.aclose()
    assert not living(sleep)


async def test_cancelling_lets_children_clean_up_and_kills_those_that_will_not_stop(processes, project, monkeypatch):
    sleep = unique_sleep()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(processes.run, f"(trap 'touch tidy; exit' TERM; {sleep} & touch a; wait) & wait")
        await until((project / "a").exists)
        nursery.cancel_scope.cancel()
    assert (project / "tidy").exists()

    monkeypatch.setattr(groups, "GRACE", 0.1)
    async with processes.open(f"trap '' TERM; {sleep} & touch b; wait") as process:
        await until((project / "b").exists)
    await until(lambda: not living(sleep))
    assert await process.wait() == -signal.SIGKILL


async def test_closing_leaves_no_process_and_no_open_file():
    def children():
        listing = subprocess.run(["ps", "-Ao", "ppid=,pid=,comm="], capture_output=True, text=True).stdout
        rows = map(str.split, listing.splitlines())
        return {row[1] for row in rows if row[0] == str(os.getpid()) and row[2] != "ps"}

    before = children(), set(os.listdir("/dev/fd"))
    processes = Processes()
    await processes.run(f"{unique_sleep()} &")
    async with processes.open("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE):
        await processes.aclose()
    assert children() <= before[0]
    assert len(os.listdir("/dev/fd")) <= len(before[1])


OWNER = """
import os, trio
from atomic.system.processes import Processes

async def main():
    processes = Processes()
    await processes.run(os.environ["SLEEP"] + " &")
    async with processes.open("$SLEEP & $SLEEP"):
        print(flush=True)
        await trio.sleep_forever()
trio.run(main)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
async def test_no_process_is_left_when_the_owner_is_killed_or_its_terminal_closes(processes, number):
    sleep = unique_sleep()
    script = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)" + OWNER
    env = {**os.environ, "SLEEP": sleep}
    async with processes.open([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE) as owner:
        await owner.stdout.receive_some()
        await until(lambda: living(sleep) == 3)
        os.killpg(owner.pid, number)
        await until(lambda: not living(sleep))


async def test_a_process_is_not_left_when_its_owner_dies_before_it_learns_the_id(processes, project):
    script = """
import os, trio
from atomic.system.processes import Processes

async def spawn_and_die(*arguments, spawn=trio.lowlevel.open_process, **options):
    await spawn(*arguments, **options)
    while not os.path.exists("up"):
        await trio.sleep(0.01)
    os.kill(os.getpid(), 9)

trio.lowlevel.open_process = spawn_and_die
trio.run(Processes().run, "$SLEEP & touch up; $SLEEP")
"""
    sleep = unique_sleep()
    done = await processes.run([sys.executable, "-c", script], env={**os.environ, "SLEEP": sleep})
    assert done.exit_code == -signal.SIGKILL
    await until(lambda: not living(sleep))


async def test_a_process_starts_only_once_admitted_and_holds_its_place_to_the_end(project):
    seen = []

    class Recorder:
        @contextlib.asynccontextmanager
        async def acquire(self, kind, *, delegated):
            seen.append((kind, delegated, (project / "ran").exists()))
            yield
            seen.append((project / "ran").exists())

    async with contextlib.aclosing(Processes(Recorder())) as processes:
        async with processes.open("touch ran", delegated=True) as process:
            await process.wait()
        await processes.run("rm ran")
    assert seen == [("process", True, False), True, ("process", False, True), False]
