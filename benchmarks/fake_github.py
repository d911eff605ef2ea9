"""A fake of one repository on GitHub, on loopback, with the paging, ETags and rate limit that GitHub documents.

Its replies have only the fields that Atomic reads. tests/forge/test_github.py checks them, and Atomic's requests,
against GitHub's published description.
"""

import contextlib
import email.utils
import hashlib
import itertools
import json
import subprocess
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl

from atomic.system.http_server import serve_on_loopback

ROOT = "/api/v3/repos/acme/shop"
HOURLY_LIMIT = 5000
TOKEN = "dummy-7c1e94b0a5d2f863"


class FakeGitHub:
    """Everyone but `stranger` may write. `on_exchange` is given each request that was answered in full."""

    def __init__(self, clock, on_exchange=lambda *_exchange: None):
        self.url = ""
        self.requests = 0
        self.charged = defaultdict(int)
        """For each hour, the requests that count against the limit. A reply of 304 does not."""
        self.pulls = {}
        self.comments = defaultdict(list)
        self.reviews = defaultdict(list)
        self.check_runs = defaultdict(list)
        self.statuses = defaultdict(list)
        self._clock = clock
        self._on_exchange = on_exchange
        self._ids = itertools.count(1)

    # What people and the CI do.

    def comment(self, number, text, login="maintainer"):
        made = {"id": next(self._ids), "user": {"login": login}, "body": text, "created_at": self._touch(number)}
        self.comments[number].append(made)
        return made

    def review(self, number, text):
        made = {"id": next(self._ids), "user": {"login": "maintainer"}, "body": text, "state": "CHANGES_REQUESTED"}
        self.reviews[number].append(made | {"submitted_at": self._touch(number)})

    def fail_job(self, commit):
        run = {"id": next(self._ids), "name": "tests", "conclusion": "failure", "output": {"title": "1 failed"}}
        self.check_runs[commit].append(run | {"app": {"slug": "github-actions"}})

    def fail_status(self, commit):
        self.statuses[commit].append({"id": next(self._ids), "state": "error", "context": "deploy"})

    def merge(self, number):
        self.pulls[number] |= {"state": "closed", "merged_at": self._touch(number)}

    def _touch(self, number):
        now = datetime.fromtimestamp(self._clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.pulls.get(number, {})["updated_at"] = now
        return now

    # The API.

    def _open_pull(self, body):
        number = len(self.pulls) + 1
        self.pulls[number] = {"number": number, "html_url": f"{self.url}/acme/shop/pull/{number}", "state": "open"}
        self.pulls[number] |= {"created_at": self._touch(number), "head": {"label": f"acme:{body['head']}"}}
        return self.pulls[number]

    def _reply(self, method, path, query, body):
        match method, path.removeprefix(ROOT).split("/")[1:]:
            case "GET", []:
                return {"default_branch": "main"}
            case "GET", ["collaborators", login, "permission"]:
                return {"permission": "read" if login == "stranger" else "write"}
            case "POST", ["pulls"]:
                return self._open_pull(body)
            case "GET", ["pulls"]:
                found = [pull for pull in self.pulls.values() if query.get("head") in (None, pull["head"]["label"])]
                return sorted(found, key=lambda pull: pull["updated_at"], reverse=True)
            case "GET", ["pulls", number]:
                return self.pulls[int(number)]
            case "GET", ["pulls", number, "reviews"]:
                return self.reviews[int(number)]
            case "GET", ["pulls", _, "reviews", _, "comments"]:
                return [{"user": {"login": "maintainer"}, "body": "Here.", "path": "a.py", "diff_hunk": "+a = 1"}]
            case "GET", ["issues", number, "comments"]:
                return self.comments[int(number)]
            case "POST", ["issues", number, "comments"]:
                return self.comment(int(number), body["body"])
            case "GET", ["commits", commit, "check-runs"]:
                return {"check_runs": self.check_runs[commit]}
            case "GET", ["commits", commit, "status"]:
                return {"statuses": self.statuses[commit]}
        raise LookupError(f"{method} {path}")

    async def serve(self, exchange):
        self.requests += 1
        body = json.loads(await exchange.read_body() or b"null")
        query = dict(parse_qsl(exchange.query))
        hour = int(self._clock() // 3600)
        headers = {
            "date": email.utils.formatdate(self._clock(), usegmt=True),
            "x-ratelimit-limit": str(HOURLY_LIMIT),
            "x-ratelimit-remaining": str(max(0, HOURLY_LIMIT - self.charged[hour] - 1)),
            "x-ratelimit-reset": str(3600 * (hour + 1)),
        }
        if exchange.path == "/log":
            return await exchange.respond(200, b"passed\n" * 5000 + b"\x1b[31mtest_total failed\x1b[0m\n")
        if exchange.headers.get("authorization") != f"Bearer {TOKEN}":
            return await exchange.respond(401, b'{"message": "Bad credentials"}')
        if self.charged[hour] >= HOURLY_LIMIT:
            return await exchange.respond(403, b'{"message": "API rate limit exceeded"}', headers)
        if exchange.path.endswith("/logs"):
            status, reply = 302, None
            headers["location"] = f"{self.url}/log"
        else:
            status = 201 if exchange.method == "POST" else 200
            reply = self._reply(exchange.method, exchange.path, query, body)
        if isinstance(reply, list):
            size, page = int(query.get("per_page", 30)), int(query.get("page", 1))
            if len(reply) > size * page:
                headers["link"] = f'<{self.url}{exchange.path}?page={page + 1}>; rel="next"'
            reply = reply[size * (page - 1) : size * page]
        content = json.dumps(reply).encode()
        headers["etag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        if exchange.headers.get("if-none-match") == headers["etag"]:
            return await exchange.respond(304, b"", headers)
        self.charged[hour] += 1
        self._on_exchange(exchange.method, exchange.path, query, body, status, reply)
        return await exchange.respond(status, content, headers)


@contextlib.asynccontextmanager
async def serving(github, project):
    """Serve the API, make `project` a clone of the repository, and give the settings that name the forge.

    Pushes go to a bare repository in HOME, which must be a scratch one.
    """
    async with serve_on_loopback(github.serve) as port:
        github.url = f"http://127.0.0.1:{port}"
        bare, origin = Path.home() / "shop.git", f"{github.url}/acme/shop"
        identity = "[user]\nname = Ada\nemail = ada@example.com\n"
        (Path.home() / ".gitconfig").write_text(f'{identity}[url "{bare}"]\ninsteadOf = {origin}.git\n')
        for words in (
            ["init", "-q", "--bare", bare],
            ["init", "-qb", "main"],
            ["commit", "-qm", "First", "--allow-empty"],
            ["remote", "add", "origin", origin],
            ["push", "-q", bare, "main"],
        ):
            subprocess.run(["git", *words], cwd=project, check=True)
        yield {"kind": "github", "url": github.url}
