import json

import pytest
from click.testing import CliRunner

from atomic.cli.doctor import doctor
from atomic.testing import Failure, Reply, call, serve_model, structured
from atomic.values.messages import Image, ToolResult
from atomic.values.usage import Usage
from tests.models.support import VENDORS, write_models


def capable(request):
    last = request.messages[-1]
    if isinstance(last, ToolResult):
        return last.text
    if request.tools:
        is_look_up = request.tools[0].name == "look_up"
        return Reply(call("look_up", city="Paris") if is_look_up else structured({"sum": 5, "terms": [2, 3]}))
    if isinstance(last.content[-1], Image):
        return "Yellow."
    return Reply("1 2 3", chunk=2, usage=Usage(10, 5, cache_read=5000 if "two" in last.text else 0))


def examine(name):
    result = CliRunner().invoke(doctor, ["--model", name, "--json"], catch_exceptions=False)
    rows = {row["check"]: row for row in json.loads(result.stdout)}
    assert result.exit_code == any(row["status"] == "error" for row in rows.values())
    return rows


def statuses(rows):
    return {check: row["status"] for check, row in rows.items()}


@pytest.mark.parametrize(("vendor", "api", "model_id"), VENDORS[:4])
def test_a_capable_model_passes_every_check_in_seven_requests(vendor, api, model_id):
    with serve_model(capable, strict=vendor) as server:
        write_models(lab={"baseUrl": f"{server.url}/v1", "api": api, "apiKey": "dummy", "vendor": vendor})
        rows = examine(f"lab/{model_id}")
    checks = ["streaming", "tools", "turns", "schema", "image", "caching", "options", "cost"]
    assert statuses(rows) == dict.fromkeys(checks, "ok")
    assert len(server.bodies) == 7


def test_each_thing_that_a_model_lacks_is_named():
    with serve_model(lambda _: "Hello.", strict="deepseek") as server:
        write_models(lab={"baseUrl": server.url})
        rows = examine("lab/m")
    assert [check for check, row in rows.items() if row["status"] == "error"] == ["tools", "schema"]
    assert "ok" not in statuses(rows).values()
    assert "tool_choice" in rows["options"]["message"]


@pytest.mark.parametrize(
    ("failure", "words"), [(Failure(401), "Correct the apiKey"), (Failure(529, "Busy", retry_after=0.001), "Busy")]
)
def test_a_model_that_cannot_be_used_is_one_error(failure, words):
    with serve_model(lambda _: failure) as server:
        (row,) = examine(server.write_models_json()).values()
    assert words in row["message"]
    assert len(server.bodies) <= 2
    assert "There is no model" in examine("nothing")["model"]["message"]
