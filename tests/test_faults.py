"""Faults that users of similar tools have met, where no one part's tests rule them out."""

from pathlib import Path

import atomic
from atomic import workflow
from atomic.testing import Reply, ScriptedModel, call, serve_model
from tests.support import finish, write_workflow

HOSTILE = "\x1b]52;c;ZXZpbA==\x07 [bold]plain\x9b2J"


async def test_an_answer_in_twenty_thousand_pieces_grows_the_journal_by_about_its_size(tmp_path_factory):
    @workflow
    async def talk(ctx):
        await ctx.task("talk", "Go on.")

    async def size_after(answer):
        journal = tmp_path_factory.mktemp("journal") / "runs.sqlite"
        async with atomic.open_runtime(journal=journal, models=[ScriptedModel([Reply(answer, chunk=5)])]) as runtime:
            assert (await finish(runtime, talk)).status == "completed"
        return sum(file.stat().st_size for file in journal.parent.iterdir() if file.is_file())

    # It is stored twice: in the conversation, and as the step's result.
    assert 100_000 <= await size_after("word " * 20_000) - await size_after("word") < 2.3 * 100_000


def test_escape_sequences_from_a_model_or_a_tool_are_text_in_every_command(cli):
    Path("page").write_text(HOSTILE)
    flow = write_workflow("""
        @workflow
        async def relay(ctx):
            text = (await ctx.task("read", "Read the page.")).text
            ctx.log(text)
            await ctx.tool(text, str, text)
            raise ValueError(text)
    """)
    with serve_model([call("read", path="page"), HOSTILE]) as server:
        server.write_models_json()
        shown = [cli("run", flow, "--key", "k", status=1)]
    shown += [cli(*words.split()) for words in ("status k", "stage k read", "transcript k read", "graph k")]
    for done in shown:
        assert "[bold]plain" in done.stdout + done.stderr, done.args
        assert not {"\x1b", "\x07", "\x9b"} & set(done.stdout + done.stderr), done.args
