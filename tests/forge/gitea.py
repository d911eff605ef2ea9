"""A real Gitea on loopback. Import `gitea_server` and `gitea` into a test module or a conftest to use them."""

import json
import socket
import subprocess
import uuid

import httpx2
import pytest

from atomic.values.settings import agent_dir
from tests.support import until

CONFIG = """\
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
USERS = ("bot", "maintainer", "stranger")
"""Atomic has the token of the first. The second may write to each repository, and the third may only read."""


def git(*words, cwd=None):
    command = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *words]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="session")
def gitea_server(counterpart, tmp_path_factory):
    """Gives its address, and each user's token."""
    program = counterpart("gitea/bin/gitea")
    folder = tmp_path_factory.mktemp("gitea")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "app.ini").write_text(CONFIG.format(user=folder.owner(), folder=folder, port=port))
    command = [program, "--config", folder / "app.ini"]
    env = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "USER": folder.owner()}

    def manage(*words):
        return subprocess.run([*command, *words], env=env, check=True, capture_output=True, text=True).stdout

    manage("migrate")
    tokens = {}
    for name in USERS:
        account = ("--username", name, "--email", f"{name}@example.com", "--password", "dummy-password")
        said = manage("admin", "user", "create", *account, "--must-change-password=false", "--access-token")
        tokens[name] = next(line for line in said.splitlines() if "Access token" in line).split()[-1]

    def is_up():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "output").open("w") as log, subprocess.Popen([*command, "web"], env=env, stdout=log) as server:
        try:
            until(is_up)
            yield f"http://127.0.0.1:{port}", tokens
        finally:
            server.kill()


class GiteaRepository:
    """One repository, and what people do in it."""

    def __init__(self, url, tokens, http):
        self.url, self.tokens, self._http = url, tokens, http
        name = uuid.uuid4().hex[:8]
        self.name = f"bot/{name}"
        self._call("bot", "POST", "/user/repos", {"name": name, "auto_init": True, "default_branch": "main"})
        self.api("PUT", "/collaborators/maintainer", {"permission": "write"}, user="bot")
        self._label = self.api("POST", "/labels", {"name": "agent", "color": "#00aabb"})["id"]

    def _call(self, user, method, path, body):
        headers = {"Authorization": f"token {self.tokens[user]}"}
        response = self._http.request(method, f"{self.url}/api/v1{path}", json=body, headers=headers)
        assert response.is_success, f"{response.status_code} {response.text}"
        return response.json() if response.content else None

    def api(self, method, path, body=None, user="maintainer"):
        return self._call(user, method, f"/repos/{self.name}{path}", body)

    def remote(self, user):
        """The address with which this user can push."""
        return f"{self.url.replace('://', f'://{user}:{self.tokens[user]}@')}/{self.name}.git"

    def open_issue(self, title, body="", user="stranger"):
        return self.api("POST", "/issues", {"title": title, "body": body}, user)["number"]

    def label(self, number):
        """The maintainer puts the label `agent` on an issue."""
        self.api("POST", f"/issues/{number}/labels", {"labels": [self._label]})

    def unlabel(self, number):
        self.api("DELETE", f"/issues/{number}/labels/{self._label}")

    def comment(self, number, text, user="maintainer"):
        self.api("POST", f"/issues/{number}/comments", {"body": text}, user)

    def comments(self, number):
        return [each["body"] for each in self.api("GET", f"/issues/{number}/comments")]

    def pulls(self):
        return self.api("GET", "/pulls?state=all")

    def fail_check(self, commit, description):
        self.api("POST", f"/statuses/{commit}", {"state": "failure", "context": "ci", "description": description})

    def review(self, number, text, path, on_line):
        """The maintainer asks for changes, with a comment on the first line of a file."""
        comments = [{"path": path, "new_position": 1, "body": on_line}]
        self.api("POST", f"/pulls/{number}/reviews", {"event": "REQUEST_CHANGES", "body": text, "comments": comments})

    def merge(self, number):
        """Gitea refuses until it has looked for conflicts, which it does in the background after each push."""
        url = f"{self.url}/api/v1/repos/{self.name}/pulls/{number}/merge"
        headers = {"Authorization": f"token {self.tokens['maintainer']}"}
        until(lambda: self._http.post(url, json={"Do": "merge"}, headers=headers).is_success)

    def branches(self):
        return [line.split("refs/heads/")[1] for line in git("ls-remote", "--heads", self.remote("bot")).splitlines()]

    def tip(self, branch):
        return git("ls-remote", f"{self.url}/{self.name}.git", f"refs/heads/{branch}").split()[0]


@pytest.fixture
def gitea(gitea_server, project, monkeypatch):
    """A new repository, of which the project is a clone. The user's settings name the forge and its token."""
    url, tokens = gitea_server
    with httpx2.Client(timeout=60) as http:
        repository = GiteaRepository(url, tokens, http)
        git("clone", f"{url}/{repository.name}.git", str(project))
        forge = {"kind": "gitea", "url": url, "token": "$FORGE_LOGIN", "pollSeconds": 0.2}
        agent_dir().mkdir(parents=True, exist_ok=True)
        (agent_dir() / "settings.json").write_text(json.dumps({"forge": forge}))
        monkeypatch.setenv("FORGE_LOGIN", tokens["bot"])
        yield repository
