"""Who may look, and who may answer."""

import io
import re
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic import workflow
from atomic.notifications.links import DeadLink, QuestionLink, signing_key
from atomic.serve.access import token_for
from tests.web.support import NOTIFY, Served


@workflow
async def ship(ctx):
    return await ctx.ui.confirm("Ship it?")


def is_open(served, run):
    return bool(served.get_run(run.run_id).awaiting_input)


def test_only_a_post_from_the_page_s_own_site_answers(served):
    run = served.finish(ship)
    link = served.next_link()
    for method in ("GET", "HEAD"):
        reply = served.client.request(method, link, params={"answer": "yes"})
        assert reply.status_code == 200 and reply.headers["referrer-policy"] == "no-referrer"
        assert reply.headers["content-security-policy"].startswith("default-src 'none'")
    for headers in ({"Origin": "https://other.example"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "other.example"}):
        assert served.client.post(link, data={"answer": "yes"}, headers=headers).status_code in (400, 403)
    for body in ("", "answer=maybe", "answer=yes&answer=no", "answer=%ff"):
        assert served.client.post(link, content=body).status_code == 422
    assert is_open(served, run)
    assert served.client.post(link, data={"answer": "yes"}).status_code == 200
    assert served.wait(run.run_id).result is True


def test_the_pages_need_a_token_and_one_that_only_reads_changes_nothing(journal):
    with Served().open(journal, [NOTIFY[0] | {"answer": False}]) as served:
        run = served.finish(ship)
        link = served.next_link()
        here = f"/runs/{run.run_id}"
        for token, may_look in (
            ("wrong", False),
            (token_for(served.site.token, "intercom"), False),
            (token_for(served.site.token, "read"), True),
        ):
            headers = {"Authorization": f"Bearer {token}"}
            for path in ("/", here, f"{here}/timeline", f"{here}/changes", f"{here}/steps/confirm", link):
                reply = served.client.get(path, headers=headers)
                assert (reply.status_code, "Ship it?" in reply.text) == ((200, True) if may_look else (401, False))
            for path in (link, f"{here}/pause", f"{here}/resume", f"{here}/cancel"):
                assert served.client.post(path, data={"answer": "yes"}, headers=headers).status_code in (401, 403)
        assert served.get_run(run.run_id).status == "waiting"
        assert served.client.post(link, data={"answer": "yes"}, headers=served.bearer).status_code == 303
        assert served.get_stage(run.run_id, "confirm").settled_by == "user:page"


def test_a_session_posts_only_with_its_form_s_proof_and_ends_after_a_month(served):
    run = served.finish(ship)
    assert served.client.post("/sign-in", data={"token": served.site.token}).status_code == 404
    form = served.client.get("/session/chosen/").text
    folder = re.search('action="../..(/session/[0-9a-f]{16})/sign-in"', form)[1]
    here = f"{folder}/runs/{run.run_id}"
    reply = served.client.post(f"{folder}/sign-in", data={"token": served.site.token, "next": "//other.example"})
    assert reply.headers["location"] == "./" and "HttpOnly" in reply.headers["set-cookie"]
    assert served.client.post(f"{here}/pause").status_code == 403
    proof = re.search('name="proof" value="(\\w+)"', served.client.get(here).text)[1]
    assert served.client.post(f"{here}/pause", data={"proof": proof}).status_code == 303
    assert served.get_run(run.run_id).status == "paused"
    served.seconds_ahead = 31 * 86_400
    assert served.client.get(here).status_code == 401


def test_a_link_outlasts_a_pause_and_a_quit_but_not_a_cancel(served):
    run = served.finish(ship)
    link = served.next_link()
    for stop in (served.pause, served.quit):
        stop(run.run_id)
        assert served.client.get(link).status_code == 200
        served.resume(run.run_id)
        served.wait(run.run_id)
        assert served.client.get(link).status_code == 200
    served.cancel(run.run_id)
    assert served.client.get(link).status_code == 410


def test_a_question_that_is_asked_again_after_its_timeout_has_a_new_link(served):
    @workflow
    async def hurried(ctx):
        return await ctx.ui.confirm("Now?", timeout=1000)

    run = served.finish(hurried)
    old = served.next_link()
    served.unload(run.run_id)
    served.seconds_ahead = 2000
    assert served.client.post(old, data={"answer": "yes"}).status_code >= 400
    served.resume(run.run_id)
    assert served.wait(run.run_id).status == "failed"
    served.resume(run.run_id)
    new = served.next_link()
    assert [served.client.post(link, data={"answer": "yes"}).status_code for link in (old, new)] == [410, 200]


def test_neither_a_link_nor_its_key_is_in_an_export_or_a_report(served):
    @workflow
    async def asks(ctx):
        await ctx.map(ctx.ui.input, ["One?", "Two?"])

    run = served.finish(asks)
    link, other = served.next_link(), served.next_link()
    served.unload(run.run_id)
    exported = io.BytesIO()
    served.export_runs(lambda: nullcontext(exported), whole_journal=True)
    key = signing_key(served.site.runtime.host.store, run.project)
    signature = other.rpartition(".")[2]
    assert run.run_id.encode() in exported.getvalue()
    assert key not in exported.getvalue() and signature.encode() not in exported.getvalue()
    served.client.post(link, data={"answer": f"See {other}"})
    for report in (served.report(run.run_id), served.report(run.run_id, format="md")):
        assert "[redacted]" in report and signature not in report


@given(st.data())
def test_a_link_with_any_character_changed_is_dead(data):
    link = QuestionLink("5d0c7a1e-0000", "93c1f07b", 1, 2000)
    text = link.signed(b"key")
    assert QuestionLink.read(text, b"key", 1999) == link
    position = data.draw(st.integers(0, len(text) - 1))
    other = data.draw(st.text(max_size=2).filter(lambda each: each != text[position]))
    with pytest.raises(DeadLink):
        QuestionLink.read(text[:position] + other + text[position + 1 :], b"key", 0)
