"""What is published through any protocol is received through every other, whole, and under the same filter answers."""

import contextlib
import gzip
import json
import os
import random

import pytest
from jms_client import jms  # noqa: F401
from rig import CASES
from speakers import Http, Jms, Mqtt, Proton, Sdk, Stomp

# How many of the filters that match anything are tried. Some clients need a connection for each.
FILTERS = int(os.environ.get("TIDINGS_MATRIX_FILTERS", "24"))
HEADERS = {"site": "Zürich: a\\b", "level": 5, "big": -(2**53) - 1, "load": 5.0, "cleared": False, "digits": "5"}


@pytest.fixture
def speakers(start_broker, jms):  # noqa: F811
    broker = start_broker(*(f"{scheme}://127.0.0.1:0" for scheme in ("stomp", "mqtt", "amqp", "http")))
    with contextlib.ExitStack() as stack:
        made = {"jms": stack.enter_context(contextlib.closing(Jms(broker, jms)))}
        for kind in (Sdk, Stomp, Mqtt, Proton, Http):
            made[kind.__name__.lower()] = stack.enter_context(contextlib.closing(kind(broker)))
        yield made


def cases(name):
    if not CASES.is_dir():
        pytest.skip(f"{CASES} is absent")
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]


def with_types(headers):
    """Python holds 5, 5.0 and True to be equal."""
    return {name: (type(value), value) for name, value in headers.items()}


def check(speakers, subscriptions, messages, wanted):
    """Everybody subscribes, and everybody publishes all the messages, each a prefix, a body and headers.

    `wanted(key)` gives the numbers of those that a subscription must get from each publisher, and no others.
    """
    for speaker in speakers.values():
        for key, (prefix, filters) in subscriptions.items():
            speaker.subscribe(key, prefix, **filters)
    for name, speaker in speakers.items():
        for number, (prefix, body, headers) in enumerate(messages):
            speaker.publish(f"{prefix}/{name}/{number}", body, headers)
    for receiver, speaker in speakers.items():
        for key in subscriptions:
            for sender in speakers:
                for number in wanted(key):
                    (prefix, body, headers), (path, came, its_headers) = messages[number], speaker.take(key)
                    if receiver == "stomp":
                        # A MESSAGE frame has its own use for that name.
                        headers = {name: value for name, value in headers.items() if name != "ack"}
                    expected = (f"{prefix}/{sender}/{number}", body, with_types(headers))
                    assert (path, came, with_types(its_headers)) == expected, f"{key} through {receiver}"


def test_bodies_and_typed_headers_arrive_intact(speakers):
    major = '<alarm level="5">Störung\r\n</alarm>'
    bodies = [b'<alarm level="1"/>', major.encode(), major.encode("utf-16"), gzip.compress(major.encode())]
    subscriptions = {
        "all": ("alarms", {"where": "level = 5 AND load = 5.0 AND NOT cleared AND digits = '5'"}),
        "major": ("alarms", {"xpath": "/alarm[@level > 3][starts-with(., 'Stö')]"}),
    }
    wanted = {"all": [0, 1, 2, 3], "major": [1, 2, 3]}
    check(speakers, subscriptions, [("alarms", body, HEADERS) for body in bodies], wanted.get)


def test_xpath_gives_the_same_answers_on_real_documents(speakers):
    documents = cases("expected.jsonl")
    matching = {name for document in documents for name in document["matches"]}
    filters = [case for case in cases("filters.jsonl") if case["id"] in matching]
    subscriptions = {}
    for case in random.Random(8).sample(filters, min(FILTERS, len(filters))):
        prolog = "".join(f'declare namespace {prefix}="{uri}"; ' for prefix, uri in case["ns"].items())
        subscriptions[case["id"]] = ("cases", {"xpath": prolog + case["xpath"]})
    messages = [("cases", (CASES / document["file"]).read_bytes(), {"n": 1}) for document in documents]
    check(speakers, subscriptions, messages, lambda key: [n for n, it in enumerate(documents) if key in it["matches"]])


def test_selectors_give_the_same_answers(speakers):
    selectors = [case for case in cases("selectors.jsonl") if case["match"] != "error"]
    kinds = sorted({json.dumps(case["headers"]) for case in selectors})
    subscriptions, wanted = {}, {}
    for case in selectors:
        kind = kinds.index(json.dumps(case["headers"]))
        # A marked message follows each, to show that one which does not match has been passed over.
        subscriptions[case["id"]] = (f"cases/{kind}", {"where": f"({case['where']}) OR marked"})
        wanted[case["id"]] = [2 * kind, 2 * kind + 1] if case["match"] else [2 * kind + 1]
    pairs = ((kind, headers) for kind, text in enumerate(kinds) for headers in (json.loads(text), {"marked": True}))
    check(speakers, subscriptions, [(f"cases/{kind}", b"<a/>", headers) for kind, headers in pairs], wanted.get)
