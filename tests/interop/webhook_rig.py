"""What the tests of webhooks share."""

import json

import pytest
from standardwebhooks import Webhook

QUICKLY = ("--backoff", "5ms", "--max-backoff", "20ms")
PATIENTLY = (*QUICKLY, "--max-attempts", "0")


def create(broker, name, url, *flags, pattern="orders/**"):
    """Returns the secret."""
    return broker.run("webhook", "create", name, pattern, "--to", url, *flags).decode().strip()


def show(broker, name, *flags):
    return json.loads(broker.run("webhook", "show", name, "--json", *flags))


def refusal(broker, *arguments):
    with pytest.raises(AssertionError) as failure:
        broker.run(*arguments)
    return str(failure.value)


def publish(broker, *numbers, path="orders/eu"):
    broker.run("pub", path, "--lines", stdin=b"".join(b"<n>%d</n>\n" % number for number in numbers))


def number(post):
    return int(post.body[3:-4])


def verify(post, secret):
    Webhook(secret).verify(post.body, dict(post.headers), json_parse=False)
