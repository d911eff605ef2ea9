"""Atomic's requests to GitHub, and a fake one's replies, checked against GitHub's published description."""

import contextlib
import functools
import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl

import jsonschema
import pytest
import trio

import atomic
from atomic import Blocked, ForgeError, workflow
from atomic.forge.finding import Forges
from atomic.forge.watching import READS_PER_POLL, Wait
from atomic.system.http_server import serve_on_loopback
from atomic.values.settings import Settings
from benchmarks.fake_github import HOURLY_LIMIT, TOKEN, FakeGitHub, serving
from tests.support import finish


class Description:
    """GitHub's OpenAPI description."""

    def __init__(self, file):
        self._whole = json.loads(file.read_bytes())

    def _resolved(self, part):
        while "$ref" in part:
            _, _, section, name = part["$ref"].split("/")
            part = self._whole["components"][section][name]
        return part

    def _validate(self, value, schema):
        jsonschema.Draft4Validator(schema | {"components": self._whole["components"]}).validate(value)

    def check_request(self, method, path, query, body):
        """Return the operation that the request is a proper call of."""
        found = []
        for template, operations in self._whole["paths"].items():
            fits = re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", template), path.removeprefix("/api/v3"))
            if fits and method.lower() in operations:
                found.append((template.count("{"), operations[method.lower()]))
        _, operation = min(found, key=lambda each: each[0])
        assert not operation.get("deprecated")
        parameters = {each["name"]: each for each in map(self._resolved, operation["parameters"])}
        for name, value in query.items():
            assert parameters[name]["in"] == "query"
            self._validate(int(value) if value.isdigit() else value, parameters[name]["schema"])
        if "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            self._validate(body, schema | {"additionalProperties": False})
        return operation

    def check_reply(self, operation, status, reply):
        described = self._resolved(operation["responses"][str(status)])
        if "content" in described:
            self._check_part(reply, described["content"]["application/json"]["schema"])

    def _check_part(self, value, schema):
        """The fake leaves fields out, but each that it has must be described."""
        schema = self._resolved(schema)
        if isinstance(value, dict):
            for name, field in value.items():
                self._check_part(field, schema["properties"][name])
        elif isinstance(value, list):
            for item in value:
                self._check_part(item, schema["items"])
        else:
            self._validate(value, schema)

    def example(self, operation):
        """Return the status and the body of GitHub's own example of a reply."""
        status = min(operation["responses"])
        examples = self._resolved(operation["responses"][status])["content"]["application/json"]["examples"]
        value = self._resolved(next(iter(examples.values())))["value"]
        return int(status), self._resolved(value)["value"] if "$ref" in value else value


@pytest.fixture(scope="module")
def description(counterpart):
    return Description(counterpart("github-api/node_modules/@octokit/openapi/generated/api.github.com.json"))


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)


def clients(settings, processes, clock=time.time):
    return contextlib.aclosing(Forges(Settings.load(Path.cwd(), {"forge": settings}), processes, clock))


async def test_a_run_hears_each_kind_of_event_through_requests_that_github_describes(description, project, journal):
    exchanges = []
    github = FakeGitHub(time.time, lambda *exchange: exchanges.append(exchange))

    @workflow(worktree=True)
    async def follows(ctx):
        await ctx.shell("commit", "git commit -qm Change --allow-empty")
        pull = await ctx.git.pull_request("Change", body="Why.", draft=True)
        commit = await pull.push()
        await pull.comment("Ready.")
        for _ in range(100):  # The rest is then on a second page.
            github.comment(1, "Noise.", "stranger")
        github.comment(1, "Rename it.")
        github.review(1, "Nearly.")
        github.fail_job(commit)
        github.fail_status(commit)
        events = [await pull.next_event() for _ in range(4)]
        github.merge(1)
        return [*events, await pull.next_event()]

    async with (
        serving(github, project) as forge,
        atomic.open_runtime(journal=journal, settings={"forge": forge | {"pollSeconds": 0.1}}) as runtime,
    ):
        comment, review, job, status, ending = (await finish(runtime, follows)).unwrap()
    assert (comment.text, ending.kind, status.text) == ("Rename it.", "merged", "The check deploy failed.")
    assert review.text == "Nearly.\n\nIn a.py, on the last of these lines:\n+a = 1\n\nHere."
    assert job.text.endswith("passed\ntest_total failed") and len(job.text) < 9000
    for *request, code, reply in exchanges:
        description.check_reply(description.check_request(*request), code, reply)
    with pytest.raises(jsonschema.ValidationError):
        description.check_request("GET", "/repos/acme/shop/pulls", {"sort": "recentupdate"}, None)


async def test_githubs_own_examples_of_replies_can_be_read(description, processes):
    async def answer_with_example(exchange):
        body = json.loads(await exchange.read_body() or b"null")
        operation = description.check_request(exchange.method, exchange.path, dict(parse_qsl(exchange.query)), body)
        status, example = description.example(operation)
        await exchange.respond(status, json.dumps(example).encode())

    async with serve_on_loopback(answer_with_example) as port:
        url = f"http://127.0.0.1:{port}"
        async with clients({"kind": "github", "url": url}, processes) as forges:
            forge = forges.at(url, "acme/shop")
            assert await forge.default_branch() == "master" and await forge.can_write("octocat")
            assert (await forge.issue(1347)).title == "Found a bug"
            assert await forge.labelled_issues("bug") == []  # The example is a pull request.
            assert await forge.last_labelling(1347, "bug") is None
            assert (await forge.pull(1347)).number == (await forge.pull_from("topic", "master")).number == 1347
            assert await forge.pulls_changed_since(datetime.now(UTC))
            assert (await forge.reviews(1347))[0].state == "APPROVED"
            assert (await forge.line_comments(1347, 80))[0].path == "file1.txt"
            assert await forge.failed_checks("6dcb09b") == []
            await forge.comment_once(1347, "Hello.", "key")


async def test_polls_are_bounded_cost_nothing_while_all_is_quiet_and_spare_the_end_of_the_limit(project, processes):
    now, problems = 3600.0 * 500_000, []
    github = FakeGitHub(lambda: now)
    async with serving(github, project) as settings, clients(settings, processes, lambda: now) as forges:
        forge, watch = forges.at(github.url, "acme/shop"), forges.watch(github.url, "acme/shop")
        pulls = [await forge.open_pull(f"topic-{number}", "main", "Change", "", draft=False) for number in range(20)]
        waits = [Wait(github.url, "acme/shop", pull.number, now, f"commit-{pull.number}") for pull in pulls]
        for _ in range(5):
            now += 30
            requests, charged = github.requests, github.charged[500_000]
            await watch.poll(waits, problems.append)
            assert github.requests - requests <= 1 + 4 * READS_PER_POLL
        assert (github.charged[500_000], problems) == (charged, [])

        github.charged[500_000] = HOURLY_LIMIT - 100
        await forge.comment_once(1, "There is room for this.", "a")
        now += 30
        requests = github.requests
        await watch.poll(waits, problems.append)
        assert github.requests == requests and "Little is left" in problems[0]

        github.charged[500_000] = HOURLY_LIMIT
        with pytest.raises(Blocked) as blocked:
            await forge.comment_once(1, "But not for this.", "b")
        assert (blocked.value.code, blocked.value.until) == ("rate_limited", 3600.0 * 500_001)


async def test_a_new_pushs_failed_check_does_not_wait_behind_old_pull_requests(project, processes):
    now = 3600.0 * 500_000
    github = FakeGitHub(lambda: now)
    async with serving(github, project) as settings, clients(settings, processes, lambda: now) as forges:
        forge, watch = forges.at(github.url, "acme/shop"), forges.watch(github.url, "acme/shop")
        waits = []
        for number in range(1, 31):
            now += 600
            await forge.open_pull(f"topic-{number}", "main", "Change", "", draft=False)
            waits.append(Wait(github.url, "acme/shop", number, now, f"commit-{number}"))
        await watch.poll(waits, pytest.fail)
        github.fail_job("commit-30")
        github.fail_job("commit-1")
        heard = []
        for _ in range(8):
            now += 30
            await watch.poll(waits, pytest.fail)
            heard.append([wait.number for wait in waits if watch.has_event(wait)])
    assert (heard[0], heard[-1]) == ([30], [1, 30])


async def test_the_token_can_come_from_gh(project, processes, monkeypatch, home):
    (home / "gh").write_text(f'#!/bin/sh\ntest "$1 $2 $3" = "auth token --hostname" && echo {TOKEN}\n')
    (home / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}:/usr/bin:/bin")
    monkeypatch.delenv("GITHUB_TOKEN")
    async with serving(FakeGitHub(time.time), project) as settings, clients(settings, processes) as forges:
        assert await (await forges.of(project)).default_branch() == "main"


async def test_a_refusal_without_an_end_is_not_read_to_it(processes):
    sent = 0

    async def babble(stream):
        nonlocal sent
        with contextlib.suppress(trio.BrokenResourceError):
            await stream.receive_some()
            await stream.send_all(b"HTTP/1.1 422 Reply\r\n\r\n")
            for sent in range(1, 129):  # noqa: B007
                await stream.send_all(b"x" * 2**20)

    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(functools.partial(trio.serve_tcp, babble, 0, host="127.0.0.1"))
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        async with clients({"kind": "github", "url": url}, processes) as forges:
            with pytest.raises(ForgeError, match="answered 422"):
                await forges.at(url, "acme/shop").default_branch()
        nursery.cancel_scope.cancel()
    assert sent < 128


async def test_a_failed_check_whose_log_cannot_be_reached_is_told_without_it(project, processes):
    github = FakeGitHub(time.time)

    async def log_is_down(exchange):
        if exchange.path == "/log":
            return await exchange.respond(503, b"")
        return await github.serve(exchange)

    async with serve_on_loopback(log_is_down) as port:
        github.url = f"http://127.0.0.1:{port}"
        async with clients({"kind": "github", "url": github.url}, processes) as forges:
            await forges.at(github.url, "acme/shop").open_pull("topic", "main", "Change", "", draft=False)
            github.fail_job("commit")
            watch, wait = forges.watch(github.url, "acme/shop"), Wait(github.url, "acme/shop", 1, time.time(), "commit")
            await watch.poll([wait], pytest.fail)
            event = await watch.event(wait)
    assert event.kind == "check_failed" and "Its log could not be read" in event.text and "503" in event.text
