"""Tokens over HTTP, against a broker with a KMC."""

import base64
import json
import os
import subprocess
from datetime import UTC, datetime

import pytest
from http_client import HTTP, Api
from rig import need

# What comes before an Ed25519 secret in PKCS #8.
KEY_PREFIX = bytes.fromhex("302e020100300506032b657004220420")


@pytest.fixture
def broker(start_secure):
    return start_secure(HTTP)


def petition(identity_file, **order):
    """Signs an order as the manual of the protocol says, with OpenSSL."""
    identity = json.loads(identity_file.read_text())
    key, signed = identity_file.with_suffix(".der"), identity_file.with_suffix(".petition")

    def encode(octets):
        return base64.urlsafe_b64encode(octets).decode().rstrip("=")

    def openssl(*arguments):
        return subprocess.run([need("openssl"), *arguments], capture_output=True, check=True).stdout

    nonce, time = encode(os.urandom(16)), datetime.now(UTC).isoformat()
    text = json.dumps({"kmc": identity["anchor"]["kmc"], "nonce": nonce, "time": time, "order": order})
    key.write_bytes(KEY_PREFIX + base64.urlsafe_b64decode(identity["secret"] + "==")[:32])
    signed.write_text(f"tidings 1 petition\n{text}")
    signer = openssl("pkey", "-inform", "DER", "-in", key, "-pubout", "-outform", "DER")[-32:]
    signature = openssl("pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey", key, "-in", signed)
    return {"signer": encode(signer), "text": text, "signature": encode(signature)}


def test_signed_petitions_reach_the_kmc_and_make_and_change_a_sealed_topic(broker):
    admin, identity = Api(broker, broker.run("token", "new", "admin").decode().strip()), broker.data / "admin.identity"
    ada = Api(broker, broker.token("ada", "pay/**", "--publish", "--subscribe"))

    warrant = petition(identity, op="charter", topic="pay", protection={"mode": "sealed"})
    assert admin.send("PUT", "/v1/topics/other/charter", json={"warrant": warrant}).status_code == 400
    assert admin.ok("PUT", "/v1/topics/pay/charter", json={"warrant": warrant})["topic"]["charter"]["mode"] == "sealed"
    broker.run("grant", "gate", "pay/**", "--subscribe")
    assert ada.send("POST", "/v1/publish/pay", "<a/>").status_code == 403
    warrant = petition(identity, op="amend_charter", topic="pay", protection={"vouch": True})
    admin.ok("PATCH", "/v1/topics/pay/charter", json={"warrant": warrant})
    assert ada.publish("pay", "<a/>")["position"] == 1

    order = petition(identity, op="revoke_identity", name="ada")
    assert ada.send("POST", "/v1/petitions", json=order).status_code == 403
    assert "Ok" in json.loads(admin.ok("POST", "/v1/petitions", json=order)["text"])["outcome"]
    assert ada.send("GET", "/v1/whoami").status_code == 401


def test_a_token_has_its_identitys_grants_and_reaches_no_log(capfd, start_secure):
    broker = start_secure(HTTP, "https://127.0.0.1:0", flags=["--set", "log.level=debug"])
    token, stranger = broker.token("ada", "pay/acme/**", "--publish", "--subscribe"), Api(broker)
    broker.run("topic", "create", "pay")
    ada = Api(broker, token, "https")
    for path in ("/v1/topics", "/metrics", "/v1/subscribe/pay/**", "/v1/subscribe/pay/**?access_token=guess"):
        answer = stranger.send("GET", path)
        assert (answer.status_code, answer.headers["WWW-Authenticate"].split()[0]) == (401, "Bearer")
    assert stranger.ok("GET", "/healthz") and stranger.ok("GET", "/openapi.json")

    assert stranger.ok("GET", "/v1/whoami", auth=("ada", token)) == {"identity": "ada"}
    # On the same connection, which has kept that session.
    assert stranger.send("GET", "/v1/whoami").status_code == 401
    assert stranger.send("GET", "/v1/whoami", auth=("admin", token)).status_code == 401
    assert stranger.send("POST", f"/v1/publish/pay/acme?access_token={token}").status_code == 400

    events = stranger.subscribe(f"pay/**?access_token={token}")
    broker.run("pub", "pay/zenith", stdin=b"<theirs/>")
    ada.publish("pay/acme", "<ours/>")
    assert events.next()["body"] == "<ours/>"
    assert ada.send("POST", "/v1/publish/pay/zenith", "<a/>").status_code == 403
    assert ada.send("DELETE", "/v1/topics/pay").status_code == 403

    broker.run("identity", "revoke", "ada")
    assert events.next()["error"]["code"] == "denied"
    assert ada.send("POST", "/v1/publish/pay/acme", "<a/>").status_code == 401
    log = capfd.readouterr().err
    assert "connected" in log and token not in log


def test_a_sealed_topic_is_published_found_and_pulled_in_a_tokens_name(broker):
    broker.run("topic", "create", "pay", "--mode", "sealed", "--vouch")
    broker.run("grant", "gate", "pay/**", "--subscribe")
    ada = Api(broker, broker.token("ada", "pay/**", "--publish", "--subscribe"))
    bob = Api(broker, broker.token("bob", "news/**", "--subscribe"))

    ada.publish("pay/acme", "<sum>1</sum>")
    receipt = ada.publish("pay/acme", "<sum>101</sum>")
    message = ada.ok("GET", f"/v1/messages/{receipt['id']}")
    assert (message["body"], message["publisher"], message["vouched_by"]) == ("<sum>101</sum>", "ada", "gate")
    assert message == json.loads(broker.run("replay", "pay/**", "--from", "2", "--json"))
    assert bob.send("GET", f"/v1/messages/{receipt['id']}").status_code == 404

    pulled = ada.pull("pay/**?group=audit&from=start&count=2&xpath=/sum > 100")
    assert [it["body"] for it in pulled] == ["<sum>101</sum>"]
    assert bob.send("POST", "/v1/ack", json={"acks": [pulled[0]["ack"]]}).status_code == 404
    assert ada.ok("GET", "/v1/durables/audit")["lag"] == 1
    ada.ack(pulled)
    assert ada.ok("GET", "/v1/durables/audit")["lag"] == 0


def test_metrics_name_only_the_topics_that_a_token_has_a_grant_in(broker):
    for flags in (["merger", "--hidden"], ["news"], ["pay"]):
        broker.run("topic", "create", *flags)
    broker.run("durable", "create", "lawyers", "merger/**")
    figures = Api(broker, broker.token("bob", "news/**", "--subscribe")).send("GET", "/metrics").text
    assert 'topic="news"' in figures
    assert not any(word in figures for word in ("merger", "lawyers", 'topic="pay"', "tidings_broker_up"))
    assert (
        'topic="merger"'
        in Api(broker, broker.run("token", "new", "admin").decode().strip()).send("GET", "/metrics").text
    )
