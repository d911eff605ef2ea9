"""What the pages show, and what their forms mean."""

import re

from atomic import workflow
from tests.support import until
from tests.web.support import make_repository


def test_runs_that_need_a_person_come_first(served):
    @workflow
    async def job(ctx, asks: bool):
        return asks and await ctx.ui.confirm("Go?")

    assert "no runs yet" in served.text("/")
    asking = served.finish(job, {"asks": True})
    older, newer = (served.finish(job, {"asks": False}) for _ in range(2))
    assert re.findall('id="run-(.*?)"', served.text("/")) == [asking.run_id, newer.run_id, older.run_id]
    assert re.findall('id="run-(.*?)"', served.text("/?limit=1")) == [asking.run_id, newer.run_id]
    assert served.client.get("/runs/nothing", headers=served.bearer).status_code == 404


def test_feedback_never_approves_and_a_review_shows_the_files_as_they_were_asked_about(served, project):
    make_repository()

    @workflow
    async def reviewed(ctx):
        await ctx.shell("write", r"seq 5000 > long.txt; printf '\0' > blob; echo ls > tool; chmod +x tool")
        return (await ctx.ui.review("Good?")).approved

    run = served.finish(reviewed)
    link = served.next_link()
    (project / "long.txt").write_text("changed since\n")
    page = served.text(link)
    assert '<ins data-n="5000">+5000</ins>' in page and "changed since" not in page and "[Cut." not in page
    assert "It is a binary file." in page and "new file mode 100755" in page
    assert served.client.post(link, data={"feedback": "Yes"}).status_code == 422
    served.client.post(link, data={"answer": "yes"})
    again = served.next_link()
    assert "have changed since they were approved" in served.text(again)
    served.client.post(again, data={"answer": "no"})
    assert served.wait(run.run_id).result is False


def test_a_secret_is_not_shown_and_its_mask_never_becomes_the_answer(served, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "dummy-71be04c9d2")

    @workflow
    async def asks(ctx):
        chosen = await ctx.ui.select("Use dummy-71be04c9d2?", ["none", "dummy-71be04c9d2"])
        await ctx.ui.editor("Edit", "key: dummy-71be04c9d2")
        return chosen

    run = served.finish(asks)
    link = served.next_link()
    choosing = served.text(link)
    served.client.post(link, data={"answer": re.findall('type="radio" name="answer" value="(.*?)"', choosing)[1]})
    editing = served.text(served.next_link())
    assert "71be04c9d2" not in choosing + editing and "<textarea" not in editing
    served.answer(run.run_id, "")
    assert served.wait(run.run_id).result == "dummy-71be04c9d2"


def test_an_answer_takes_up_a_run_that_no_process_has_but_leaves_a_paused_one_paused(served):
    @workflow
    async def twice(ctx):
        return [await ctx.ui.confirm("One?"), await ctx.ui.confirm("Two?")]

    run = served.finish(twice)
    served.unload(run.run_id)
    served.client.post(served.next_link(), data={"answer": "yes"})
    link = served.next_link()
    served.quit(run.run_id)
    assert "goes on when it is resumed" in served.client.post(link, data={"answer": "yes"}).text
    assert served.get_run(run.run_id).status == "paused"


def test_a_step_s_page_shows_what_its_command_has_printed_so_far(served):
    @workflow
    async def builds(ctx):
        await ctx.shell("lint", "echo $((6 * 7)) faults; false", check=False)
        await ctx.shell("build", r"printf '\033[32mhalf%s\033[0m\n' way; sleep 1000")

    run_id = served.start(builds)
    until(lambda: len(served.get_stages(run_id)) == 2)
    until(lambda: "<pre>halfway" in served.text(f"/runs/{run_id}/steps/build"))
    linted = served.text(f"/runs/{run_id}/steps/lint")
    assert "<pre>42 faults" in linted and "badge failed" in linted
