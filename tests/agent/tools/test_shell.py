import re
import tracemalloc
from pathlib import Path

import pytest
import trio

from atomic.values.secrets import remember_key
from tests.agent.tools.coding_support import tools_in
from tests.system.support import living, unique_sleep, until


@pytest.fixture(params=[True, False], ids=["sandboxed", "unconfined"])
async def tools(request, project):
    async with tools_in(project, request.param, env={"STAGE": "mine"}) as caller:
        yield caller


async def test_a_command_gives_its_output_errors_and_status(tools, project):
    assert await tools.ok("bash", command="pwd; cat; echo $STAGE >/dev/stderr") == f"{project}\nmine\n"
    assert await tools.error("bash", command="echo no; exit 3") == "no\n[The command exited with status 3.]"
    assert "null byte" in await tools.error("bash", command="a\0")


async def test_output_streams_and_cancelling_leaves_no_process(tools):
    sleep = unique_sleep()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: tools.ok("bash", command=f"{sleep} & echo early; {sleep}"))
        await until(lambda: tools.progress == ["early\n"])
        nursery.cancel_scope.cancel()
    assert not living(sleep)


async def test_a_timeout_stops_the_command(tools):
    sleep = unique_sleep()
    assert "timed out after 0.1 seconds" in await tools.error("bash", command=sleep, timeout=0.1)
    assert not living(sleep)


async def test_the_call_returns_when_the_shell_does_and_halt_stops_the_server(tools):
    sleep = unique_sleep()
    assert await tools.ok("bash", command=f"{sleep} & echo started") == "started\n"
    assert "task-1 is running" in await tools.ok("tasks", action="list")
    assert living(sleep)
    await tools.coding.tasks.halt()
    assert not living(sleep)
    assert await tools.ok("bash", command="echo again") == "again\n"


async def test_thirty_megabytes_on_one_line_keep_memory_flat(project):
    async with tools_in(project) as tools:
        tracemalloc.start()
        text = await tools.ok("bash", command="head -c 30000000 /dev/zero | tr '\\0' x; printf END")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        log = Path(re.search(r"is in (\S+)\]", text)[1])
        size = await tools.ok("bash", command=f"wc -c < {log}")
    assert not log.exists()
    assert text.endswith("xxEND")
    assert len(text) < 51_000
    assert peak < 9_000_000
    assert int(size) == 30_000_003


async def test_many_short_lines_are_cut_too_and_none_is_lost(tools):
    text = await tools.ok("bash", command="seq 3000")
    log = Path(re.search(r"is in (\S+)\]", text)[1])
    assert text.split("\n")[1] == "1001"
    assert log.read_text().split() == [str(n) for n in range(1, 3001)]


async def test_a_background_command_can_be_fed_and_waited_for(tools):
    assert "task-1" in await tools.ok("bash", command="tr a-z A-Z; exit 4", background=True)
    assert await tools.ok("tasks", action="wait", id="task-1", timeout=0) == "[task-1 is running.]"
    said = await tools.ok("tasks", action="feed", id="task-1", text="hi\n", close=True)
    said += await tools.ok("tasks", action="wait", id="task-1")
    assert said.count("HI") == 1
    assert said.endswith("[task-1 exited with status 4.]")
    assert "input is closed" in await tools.error("tasks", action="feed", id="task-1", text="late")
    assert "Did you mean 'task-1'?" in await tools.error("tasks", action="wait", id="task-9")


async def test_only_an_end_that_nobody_caused_is_announced(tools):
    ended, sleep = [], unique_sleep()
    tools.coding.tasks.on_end = ended.append
    await tools.ok("bash", command=sleep, background=True)
    assert await tools.ok("tasks", action="cancel", id="task-1") == "[task-1 was cancelled.]"
    assert not living(sleep)
    await tools.ok("bash", command="true", background=True)
    await until(lambda: ended)
    assert [task.summary for task in ended] == ["task-2 exited with status 0: true"]


async def test_closing_one_agents_tools_stops_only_its_commands(tools, project):
    mine, theirs = unique_sleep(), unique_sleep()
    await tools.ok("bash", command=f"{mine} &")
    async with tools_in(project) as other:
        await other.ok("bash", command=theirs, background=True)
    assert living(mine)
    assert not living(theirs)


async def test_provider_keys_reach_neither_the_shell_nor_the_model(tools, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-openai-key")
    monkeypatch.setenv("LAB", "dummy-lab-key-for-env")
    monkeypatch.setenv("OTHER", "kept")
    remember_key("dummy-lab-key-for-env")
    await tools.ok("bash", command="env > seen")
    assert "OTHER=kept" in (project / "seen").read_text()
    assert "dummy" not in (project / "seen").read_text()

    (project / ".env").write_text("K=dummy-openai-key\n")
    told = [await tools.ok("bash", command="cat .env"), await tools.ok("read", path=".env")]
    told += [await tools.ok("grep", pattern="^K="), "".join(tools.progress)]
    assert all("K=[redacted]" in text for text in told)
