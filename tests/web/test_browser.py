"""The pages in a real Chromium."""

import http.server
import json
import shutil
import threading
from pathlib import Path

import pytest
import trio
from playwright.sync_api import expect, sync_playwright

from atomic import workflow
from atomic.agent.tools.ask import READY
from atomic.testing import Reply, ScriptedModel, call
from atomic.values import limits
from atomic.web.viewers import ticket_link
from benchmarks.certificate import server_context
from tests.conftest import IN_CI
from tests.support import until, write_workflow
from tests.web.support import Served, make_repository

CHROMIUM = shutil.which("chromium")  # Found before any test replaces PATH.
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True, "color_scheme": "dark"}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
SAVING_TIME = ["--disable-gpu", "--disable-software-rasterizer", "--disable-site-isolation-trials"]
WIDE_WORD = "w" * 300
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        (pytest.fail if IN_CI else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM,
            env={"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": "/usr/bin:/bin"},
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *SAVING_TIME],
        )


@pytest.fixture
def open_page(browser):
    def open_with(**options):
        context = browser.new_context(**options)
        context.set_default_timeout(60_000)
        return context.new_page()

    yield open_with
    for context in browser.contexts:
        context.close()


def press(page, name):
    """By keyboard."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).press("Enter")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def asking_model(question="Which database?", label="SQLite"):
    questions = [
        {"question": question, "options": [{"label": "PostgreSQL"}, {"label": label, "description": label}]},
        {"question": "Where?", "multiSelect": True, "options": [{"label": "Linux"}, {"label": "macOS"}]},
    ]
    return ScriptedModel([call("ask_user_question", questions=questions), "Thanks."])


@pytest.mark.parametrize("screen", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_a_notice_s_link_answers_each_kind_of_gate_without_javascript(served, open_page, screen):
    make_repository()
    model = asking_model()

    @workflow
    async def gates(ctx):
        await ctx.shell("write", f"echo {WIDE_WORD} > new.txt")
        answers = [
            await ctx.ui.confirm(f"Ship {WIDE_WORD}?", details="It is **ready**."),
            await ctx.ui.select("Where?", ["here", "two\r\nlines", WIDE_WORD]),
            await ctx.ui.input("Name?"),
            await ctx.ui.editor("Notes", "\nfirst <line>\n"),
            await ctx.ui.custom(print, "Pick a point"),
            (await ctx.ui.review("Good?")).feedback,
            (await ctx.ui.review("Good now?")).approved,
        ]
        await ctx.task("ask", "Ask.", model=model)
        return answers

    run_id = served.start(gates)
    page = open_page(**screen, java_script_enabled=False)

    def follow_link():
        page.goto(served.next_link())
        assert fits(page)

    follow_link()
    assert page.locator("strong").inner_text() == "ready"
    assert page.locator("ins").text_content() == f"+{WIDE_WORD}"
    press(page, "No")
    follow_link()
    page.get_by_label("two lines").press("Space")
    press(page, "Send")
    follow_link()
    page.get_by_label("Your answer").fill("Zoë & 日本")
    press(page, "Send")
    follow_link()
    page.get_by_label("Edit the text").press("Control+End")
    page.keyboard.type("second")
    press(page, "Send")
    follow_link()
    page.get_by_label("Your answer").fill('{"x": 1}')
    press(page, "Send")
    follow_link()
    page.get_by_label("Or say what to change").fill("Shorter,\nplease")
    press(page, "Approve")
    assert "carries no feedback" in page.get_by_role("alert").inner_text()
    press(page, "Request changes")
    follow_link()
    press(page, "Approve")
    follow_link()
    for label in ("SQLite", "Linux", "macOS"):
        page.get_by_label(label).press("Space")
    press(page, "Send")
    assert page.locator("h1").inner_text() == "Answered"
    served.client.post(served.next_link(), data={"answer-0": READY})

    run = served.wait(run_id)
    assert run.result == [
        False,
        "two\r\nlines",
        "Zoë & 日本",
        "\nfirst <line>\nsecond",
        {"x": 1},
        "Shorter,\nplease",
        True,
    ]
    assert all(word in model.requests[-1].messages[-1].text for word in ("SQLite", "Linux", "macOS"))
    assert {served.get_stage(run_id, node.id).settled_by for node in run.nodes if node.kind == "gate"} == {"user:link"}


def test_a_link_that_is_expired_altered_or_used_answers_nothing(served, open_page):
    @workflow
    async def twice(ctx):
        return [await ctx.ui.confirm("Private?"), await ctx.ui.confirm("Private?")]

    run_id = served.start(twice)
    link = served.next_link()
    page = open_page(**PHONE)

    def is_refused(address):
        """The form is from while the link was good."""
        page.evaluate("address => document.forms[0].action = address", address)
        press(page, "Yes")
        return page.locator("h1").inner_text() == "Nothing to answer" and "Private" not in page.content()

    page.goto(link)
    assert is_refused(link[:-1] + ("0" if link[-1] != "0" else "1"))
    page.goto(link)
    served.seconds_ahead = limits.LINK_SECONDS
    assert is_refused(link)
    served.seconds_ahead = 0
    page.goto(link)
    assert served.client.post(link, data={"answer": "no"}).status_code == 200
    second_link = served.next_link()
    assert is_refused(link)
    page.goto(second_link)
    press(page, "No")
    assert served.wait(run_id).result == [False, False]


def test_hostile_text_in_any_field_runs_nothing_and_loads_nothing(served, open_page):
    """The policy is turned off here, so that it cannot cover for a fault in escaping."""
    make_repository()
    bait = f"{served.site.url}/bait"
    short = "\"'></title></textarea></svg><img src=bait onerror=ran=1><script>ran=1</script>"
    hostile = f"{short}\n\n![a]({bait}) [b](javascript:ran=1) <{bait}> <style>@import '{bait}'</style>\n```{short}\n```"
    file_name = "<img src=bait onerror=ran=1>"
    work = [Reply([hostile, call("write", path=file_name, content=hostile)], thinking=hostile), call(short, a=hostile)]

    def fail():
        raise ValueError(hostile)

    @workflow
    async def attack(ctx, prompt: str):
        ctx.log(hostile)
        await ctx.task(short, hostile, model=ScriptedModel([*work, hostile]))
        await ctx.tool(f"tool {short}", dict, {hostile: hostile})
        questions = [
            lambda: ctx.ui.select(hostile, [short], details=hostile),
            lambda: ctx.ui.editor(hostile, hostile, details={short: hostile}),
            lambda: ctx.ui.review(hostile),
            lambda: ctx.task("ask", "Ask.", model=asking_model(hostile, short)),
        ]
        await ctx.map(lambda ask: ask(), questions, concurrency=4)
        await ctx.tool("fail", fail)

    run = served.finish(attack, {"prompt": hostile}, label=short)
    page = open_page(**DESKTOP, bypass_csp=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def look_at(address):
        page.goto(address)
        assert page.evaluate("window.ran") is None
        assert page.locator("img, main script, main style, a[href*=bait], a[href^=javascript], [onerror]").count() == 0
        assert "onerror=ran=1" in page.locator("main").text_content()

    look_at(ticket_link(served.site))
    here = f"{page.url}runs/{run.run_id}"
    assert len(run.awaiting_input) == 4
    for question in run.awaiting_input:
        look_at(f"{here}/questions/{question.prompt_id.partition(':')[2]}")
    for question in run.awaiting_input:
        served.answer(
            run.run_id, ["x", "y"] if question.kind == "questionnaire" else short, prompt_id=question.prompt_id
        )
    served.wait(run.run_id)
    served.answer(run.run_id, READY)
    run = served.wait(run.run_id)
    steps = [f"/steps/{node.id.partition(':')[2]}" for node in (*run.nodes[:2], run.nodes[-1])]
    for path in ("", "/timeline", "/changes", *steps):
        look_at(here + path)
    Path("report.html").write_text(served.report(run.run_id))
    look_at(Path("report.html").resolve().as_uri())
    assert not [address for address in requests if "bait" in address]


def test_a_signed_in_page_follows_its_run_and_pauses_resumes_and_cancels_it(served, open_page):
    @workflow
    async def slow(ctx):
        await ctx.ui.confirm("Begin?")
        await ctx.task("think", "Go.", model=ScriptedModel(lambda _: trio.sleep_forever()))

    run = served.finish(slow)
    page = open_page(**DESKTOP)
    complaints = []
    page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
    sign_in(page, served, f"/runs/{run.run_id}")
    page.get_by_role("button", name="Pause").focus()
    served.answer(run.run_id, True)
    expect(page.locator("svg a.running")).to_contain_text("think")
    with page.expect_navigation():
        page.keyboard.press("Enter")  # The focus has outlasted the update.
    assert served.get_run(run.run_id).status == "paused"
    press(page, "Resume")
    assert served.get_run(run.run_id).status == "running"
    page.get_by_role("link", name="Cancel").press("Enter")
    press(page, "Cancel the run")
    assert served.wait(run.run_id).status == "cancelled"
    assert not complaints and served.site.token not in json.dumps(page.context.cookies())


@workflow
async def ship(ctx):
    return await ctx.ui.confirm("Ship it?")


def sign_in(page, served, path=""):
    page.goto(served.site.url + path)
    page.get_by_label("Token").fill(served.site.token)
    press(page, "Sign in")


class EchoesCookies(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Cookies: [{self.headers.get('Cookie', '')}]".encode())


def test_another_port_gets_no_session_and_a_plain_link_needs_no_second_sign_in(served, open_page):
    here = f"/runs/{served.finish(ship).run_id}"
    page = open_page()
    sign_in(page, served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EchoesCookies) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        for path in ("/", here, "/session/"):
            assert page.goto(f"http://127.0.0.1:{other.server_port}{path}").text() == "Cookies: []"
        other.shutdown()
    page.goto(served.site.url + here, wait_until="commit")
    expect(page.get_by_role("link", name="Answer")).to_be_visible()
    served.seconds_ahead = 31 * 86_400
    page.goto(served.site.url + here, wait_until="commit")
    page.wait_for_url(f"**/session/*{here}")
    expect(page.get_by_label("Token")).to_be_visible()


def test_over_tls_a_link_answers_and_a_session_is_kept_from_plain_http(journal, home, open_page):
    with Served().open(journal, tls=server_context(home / "certificate.pem")) as served:
        run = served.finish(ship)
        page = open_page(ignore_https_errors=True)
        page.goto(served.next_link())
        press(page, "Yes")
        assert served.wait(run.run_id).result is True
        sign_in(page, served, f"/runs/{served.finish(ship).run_id}")
        page.get_by_role("link", name="Answer").press("Enter")
        press(page, "No")
        assert page.url.startswith("https://") and page.context.cookies()[0]["secure"]


def test_atomic_web_needs_no_set_up_and_an_answered_run_goes_on(cli, open_page):
    flow = write_workflow("@workflow\nasync def ship(ctx):\n    return await ctx.ui.confirm('Ship it?')\n")
    run_id = cli.json("run", flow, status=3)["runId"]
    server = cli.start("web", run_id[:8], "--json")
    link = json.loads(server.stdout.readline())["url"]
    page = open_page(**DESKTOP)
    page.goto(link)
    page.get_by_role("link", name="Answer").press("Enter")
    press(page, "Yes")
    assert open_page().goto(link).status == 401
    server.terminate()
    assert server.wait() == 0
    assert until(lambda: cli.json("status", run_id)["result"]) is True
