import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import atomic
from atomic.testing import Reply, call, serve_model, structured
from tests.models.llama import llama_server  # noqa: F401
from tests.support import write_workflow

ROOT = Path(__file__).parent.parent


def sh(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("api", ["openai-completions", "anthropic-messages", "openai-responses"])
def test_a_review_killed_in_mid_stage_repeats_only_the_request_in_flight(cli, monkeypatch, tmp_path_factory, api):
    origin = tmp_path_factory.mktemp("origin")
    sh(f"""set -e; git init -q --bare {origin}; git init -qb main; git remote add origin {origin}
        git config user.name Test; git config user.email test@example.test
        echo 'a - b' > add.py; git add .; git commit -qm base; git switch -qc change
        echo 'a * b' > add.py; git commit -qam change""")
    script = {
        "Give a * for correctness*": [
            call("read", path="add.py"),
            structured({"approved": False, "findings": ["Add."]}),
        ],
        "Give a *": [structured({"approved": True, "findings": []})],
        "Fix these*": [
            call("edit", path="add.py", oldText="*", newText="+"),
            Reply("Now I will com", hang=True),
            call("bash", command="git diff"),
            "Fixed.",
        ],
    }
    with serve_model(script) as server:
        monkeypatch.setenv("ATOMIC_MODEL", server.write_models_json(api))
        first = cli.start("run", ROOT / "examples/review_change.py", "depth=deep", "--key", "k")
        server.wait_for_requests(6)
        first.kill()
        first.wait()
        assert cli.json("resume", "k", status=3)["awaitingInput"][0]["message"] == "Merge into main?"
        run = cli.json("answer", "k", "yes", "--resume")
    assert (run["result"], len(server.bodies)) == ({"findings": ["Add."]}, 8)
    assert server.bodies[5] == server.bodies[6]
    assert run["usage"]["input"] == 700
    assert sh(f"git -C {origin} show main:add.py") == "a + b\n"
    assert "Now I will com" not in cli("transcript", "k", "fix").stdout


def test_a_stage_gets_a_structured_result_from_a_real_model_server(cli, llama_server):  # noqa: F811
    flow = write_workflow("""
        from typing import Literal, TypedDict

        class Sky(TypedDict):
            colour: Literal["blue", "green"]

        @workflow
        async def sky(ctx):
            return (await ctx.task("ask", "What colour is the sky?", schema=Sky, tools=[])).value
    """)
    run = cli.json("run", flow, "--model", llama_server.write_models_json())
    assert run["result"] in [{"colour": "blue"}, {"colour": "green"}]
    assert run["usage"]["output"] > 0


def test_the_wheel_has_every_source_file_and_runs_outside_the_checkout(project):
    sh(f"mkdir source && cd {ROOT} && cp -R atomic actors ui pyproject.toml README.md {project}/source")
    sh(f"cd source && {sys.executable} -c 'import setuptools.build_meta as b; b.build_wheel(\"..\")'")
    with zipfile.ZipFile(next(project.glob("*.whl"))) as wheel:
        wheel.extractall("site")
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
    tree = sh(f"cd {ROOT} && find -L atomic -type f -not -name '*.pyc'").split()
    assert packed == set(tree)
    sh("git init -q repo && cd repo && echo 'x = 1' > a.py && git add .")
    sh("git -C repo -c user.name=t -c user.email=t@t.test commit -qm a")
    python = f"cd repo && PYTHONPATH={project}/site {sys.executable}"
    assert str(project / "site") in sh(f"{python} -c 'import atomic.actors.run as m; print(m.__file__)'")
    assert "a.py" in sh(f"{python} -m atomic run hotspots")


def test_every_public_name_imports():
    assert all(getattr(atomic, name) for name in atomic.__all__)
