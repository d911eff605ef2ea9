import html
import re
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from atomic import workflow
from atomic.pages.graph import pictures
from atomic.pages.masking import masked
from atomic.pages.steps import Step, Timeline, steps_of
from atomic.pages.text import markdown
from atomic.testing import ScriptedModel, call
from tests.support import finish, write_workflow
from tests.web.support import make_repository

MARKUP = st.lists(st.sampled_from([*"[]()<>!`|\\&*\n :-a", "```", "http://a.example", "<img src=x>", "</details>"]))


async def test_a_report_has_the_graph_the_conversations_the_diff_and_the_costs(runtime):
    make_repository()
    Path("mine.txt").write_text("the user's own work")
    model = ScriptedModel({"draft": [call("write", path="new.txt", content="hello\n"), "I **wrote** it."]})

    @workflow
    async def writes(ctx):
        await ctx.task("draft", "Write a greeting.", model=model)
        await ctx.shell("check", "cat new.txt")

    run = await finish(runtime, writes)
    page, text = await runtime.report(run.run_id), await runtime.report(run.run_id, format="md")
    graph = ElementTree.fromstring(re.search("(?s)<svg.*?</svg>", page)[0])
    assert [each.text for each in graph.iter("title")] == ["draft: completed", "check: completed"]
    assert "Write a greeting." in page and "<strong>wrote</strong>" in page
    assert all(f'id="{target}"' in page for target in re.findall('href="#(.*?)"', page))
    assert not re.search('<script|<link|<form|src=|href="[^#]', page)
    for report in (page, text):
        assert "+hello" in report and f"${run.usage.cost:.4f}" in report and "mine.txt" not in report


def test_the_command_masks_secrets_that_it_must_find_for_itself(cli, monkeypatch):
    make_repository()
    Path(".env").write_text("DATABASE_PASSWORD=dummy-from-a-file\n")
    monkeypatch.setenv("DEPLOY_TOKEN", "dummy-from_the_<environment>")
    flow = write_workflow("""
        @workflow
        async def leaks(ctx, prompt: str, password: str):
            found = [os.environ["DEPLOY_TOKEN"], Path(".env").read_text().partition("=")[2], "ghp_" + "dummy0" * 6]
            await ctx.tool("save", Path("out.txt").write_text, " ".join(found))
            return await ctx.tool("read", " ".join, found)
    """)
    run_id = cli.json("run", flow, f"prompt={'x ' * 55}dummy-from-a-file", "password=dummyword")["runId"]
    for form in ("html", "md"):
        report = cli("report", run_id[:8], "--format", form).stdout
        assert "[redacted]" in report and "dummy" not in report


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:dummy@db/app",
        'password = "dummyword"',
        "api_key: dummy12345",
        "Authorization: Bearer dummy.12345",
        "+-----BEGIN PRIVATE KEY-----\n+dummydummydummydummy\n+dummydummydummydummy\n+-----END PRIVATE KEY-----",
    ],
)
def test_what_looks_like_a_secret_is_masked_and_keeps_its_lines(text):
    assert "dummy" not in masked(text) and masked(text).count("\n") == text.count("\n")


@pytest.mark.parametrize("code", ["token = get_token2()", "secret = settings.secret", 'f"db://{user}:{word}@host"'])
def test_code_that_only_names_a_secret_can_be_reviewed(code):
    assert masked(code) == code


@given(MARKUP.map("".join))
def test_markdown_links_to_nothing_and_loads_nothing(text):
    assert not re.search("<(?:a|img|/details)\\b|<\\w+ (?!class=|start=)", markdown(text))


async def test_markup_stays_text_in_a_markdown_report_which_fits_a_pull_request(runtime):
    hostile = "a\\|` | ![x](http://a.example) ``` <img src=x> </details> @someone"

    @workflow
    async def noisy(ctx):
        model = ScriptedModel(lambda _: f"```\n{hostile}\n" * 100)
        await ctx.map(lambda number: ctx.task(f"{hostile} {number}", "Go.", model=model), range(20))
        return f"````\n{hostile}"

    text = await runtime.report((await finish(runtime, noisy, label=hostile)).run_id, format="md")
    assert len(text) < 65_536 and "Too long for this report" in text
    outside_code = re.sub("(?s)<code.*?</code>", "", MarkdownIt().enable("table").render(text))
    assert not re.search("<img|<a |@someone", html.unescape(outside_code))


@given(st.lists(st.tuples(st.sampled_from(["stage", "gate"]), st.floats(0, 1e6), st.floats(0, 1e6)), min_size=1))
def test_the_timeline_s_bars_keep_their_order_and_stay_on_its_axis(spans):
    steps = [Step(SimpleNamespace(kind=kind, started_at=at), "", "", at + took) for kind, at, took in spans]
    timeline = Timeline(steps)
    bars = [timeline.bar(step) for step in sorted(steps, key=lambda step: step.node.started_at)]
    assert all(start >= 0 and length > 0 and start + length < 100.02 for start, length in bars)
    assert [start for start, _ in bars] == sorted(start for start, _ in bars)


async def test_a_large_graph_has_each_step_once_and_whole_in_one_of_its_strips(runtime):
    @workflow
    async def large(ctx):
        for number in range(30):
            await ctx.tool(f"row {number}", abs, number)
        await ctx.map(lambda number: ctx.tool(f"item {number}", abs, number), range(200))

    run = await finish(runtime, large)
    for strips in pictures(steps_of(run, run.nodes)).values():
        assert len(strips) > 1
        assert [card.step.node for strip in strips for card in strip.cards] == list(run.nodes)
        for strip in strips:
            assert all(strip.area.holds(card.x + card.width, card.y + card.height) for card in strip.cards)


async def test_worktrees_that_changed_the_same_file_are_shown_apart(runtime):
    make_repository()

    @workflow
    async def rivals(ctx):
        for name in ("left", "right"):
            tree = await ctx.worktree(name)
            await ctx.shell(f"write {name}", f"echo {name} > same.txt", cwd=tree.path)

    run = await finish(runtime, rivals)
    page = await runtime.report(run.run_id)
    assert re.findall(r"(?s)In the worktree \S*(left|right).*?>\+(\w+)</ins>", page) == [("left",) * 2, ("right",) * 2]
