"""Schemathesis calls the HTTP API with what its OpenAPI document allows, and with what it does not."""

import json
import subprocess
import sys

from http_client import HTTP, Api
from rig import PATIENCE_SECONDS

# These would make the broker call others, or leave its cloud.
UNSAFE = {"create_webhook", "set_webhook", "allow_destination", "create_bridge", "set_bridge", "leave_cloud"}

# A schema cannot say that a string is a valid XPath, duration or pattern.
UNCHECKED = "positive_data_acceptance"

HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    # No archive, which is a database to call or a file to write.
    for options in (case.body, isinstance(case.body, dict) and case.body.get("options")):
        if isinstance(options, dict):
            options.pop("archive", None)
    # Nothing that waits.
    label = case.operation.label
    if "/subscribe/" in label:
        case.query = {**(case.query or {}), "idle": "1ms"}
    elif "/pull" in label:
        case.query = {**(case.query or {}), "wait": "0s"}
    elif "/request/" in label:
        case.query = {**(case.query or {}), "deadline": "10ms"}
    if isinstance(case.query, dict):
        case.query.pop("speed", None)
"""


def test_no_call_breaks_the_broker_or_the_document(start_broker, tmp_path, monkeypatch):
    api = Api(start_broker(HTTP))
    api.publish("alarms?id=0", "<alarm/>")
    api.ok("PUT", "/v1/durables/d", json={"pattern": "alarms", "from": "start"})
    document = api.ok("GET", "/openapi.json")
    assert {it["operationId"] for item in document["paths"].values() for it in item.values()} > UNSAFE

    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "hooks.py").write_text(HOOKS)
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "*")
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", api.url, "--seed", "1"]
    command += ["--mode", "all", "--max-examples", "6", "--max-redirects", "0"]
    command += ["--checks", "all", "--exclude-checks", UNCHECKED]
    command += ["--generation-database", "none", "--suppress-health-check", "all"]
    command += [flag for name in sorted(UNSAFE) for flag in ("--exclude-operation-id", name)]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=10 * PATIENCE_SECONDS, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert api.ok("GET", "/healthz")
