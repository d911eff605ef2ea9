import sys

from atomic import workflow
from atomic.control.notices import LONGEST_DETAIL
from tests.support import finish


@workflow
async def checks(ctx, script: str):
    await ctx.shell("tests", [sys.executable, "-S", "-c", script])


async def test_a_failed_command_shows_the_end_of_both_streams(runtime):
    script = "import sys; print(*range(1000), sep='\\n'); sys.exit('make: ' + 'Error 1')"
    message = (await finish(runtime, checks, {"script": script})).error.message
    assert message.endswith("998\n999\nstderr:\nmake: Error 1")
    assert "stdout:\n[cut] 980\n" in message


async def test_a_flood_on_one_stream_leaves_room_for_the_other_and_for_the_status(runtime):
    script = "import sys; print('é' * 50000, 'out'.upper()); sys.exit('é' * 50000 + 'err'.upper())"
    message = (await finish(runtime, checks, {"script": script})).error.message
    assert message.startswith("Step 'tests' exited with status 1")
    assert "OUT\nstderr:\n" in message
    assert message.endswith("ERR")
    assert len(message) <= LONGEST_DETAIL
