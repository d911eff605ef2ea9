"""The protocol's own conformance suite, for every feature that Atomic's client and server offer.

The suite listens on every interface and names hosts that are not ours, so it runs where only loopback exists.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CLIENT_SCENARIOS = [
    "initialize",
    "tools_call",
    "sse-retry",
    "auth/metadata-default",
    "auth/metadata-var1",
    "auth/metadata-var2",
    "auth/metadata-var3",
    "auth/scope-from-www-authenticate",
    "auth/scope-from-scopes-supported",
    "auth/scope-omitted-when-undefined",
    "auth/scope-step-up",
    "auth/scope-retry-limit",
    "auth/token-endpoint-auth-basic",
    "auth/token-endpoint-auth-post",
    "auth/token-endpoint-auth-none",
    "auth/pre-registration",
    "auth/2025-03-26-oauth-metadata-backcompat",
    "auth/2025-03-26-oauth-endpoint-fallback",
    "auth/resource-mismatch",
    "auth/offline-access-scope",
    "auth/offline-access-not-supported",
]
SERVER_SCENARIOS = {
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-error",
    "tools-call-with-progress",
    "tools-call-elicitation",
    "json-schema-2020-12",
    "elicitation-sep1034-defaults",
    "elicitation-sep1330-enums",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
}
NOT_OFFERED = (
    r"resources-.*|prompts-.*|completion-complete|logging-set-level|server-sse-polling"
    r"|tools-call-(audio|embedded-resource|mixed-content|with-logging|sampling)"
    r"|elicitation-sep1034-client-defaults|auth/(basic-cimd|client-credentials-.*|cross-app-access-.*)"
)

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="It needs bubblewrap for a network of its own.")


@pytest.fixture
def suite(counterpart):
    return [counterpart("agents/node/bin/node"), counterpart("mcp-conformance/node_modules/.bin/conformance")]


def offline(*command):
    isolated = ["bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/"]
    return subprocess.run([*isolated, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("scenario", CLIENT_SCENARIOS)
def test_the_client_conforms(suite, scenario):
    client = f"{sys.executable} {HERE / 'conformance_client.py'}"
    done = offline(*suite, "client", "--command", client, "--scenario", scenario, "--timeout", "120000")
    assert done.returncode == 0, done.stdout


def test_the_server_conforms(suite):
    done = offline(sys.executable, HERE / "conformance_server.py", *suite, "server", "--suite", "all")
    assert set(re.findall(r"✓ (\S+): [1-9]\d* passed, 0 failed", done.stdout)) == SERVER_SCENARIOS, done.stdout


def test_every_other_scenario_is_of_a_feature_that_atomic_lacks(suite):
    listed = re.findall(r"(?m)^  - (\S+)", offline(*suite, "list").stdout)
    assert {name for name in listed if not re.fullmatch(NOT_OFFERED, name)} == {*CLIENT_SCENARIOS, *SERVER_SCENARIOS}
