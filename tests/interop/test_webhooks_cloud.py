"""One broker of a cloud runs a webhook at a time, and another takes over."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from receiver import Receiver
from rig import PATIENCE_SECONDS, until
from webhook_rig import PATIENTLY, create, number, publish, show, verify


@pytest.fixture
def named_cloud(start_cloud, tmp_path):
    """A function that starts a cloud, and returns its brokers by name."""
    (tmp_path / "tidings.toml").write_text('[webhooks]\nallow = ["http://127.0.0.1:*"]')
    flags = ["--config", tmp_path / "tidings.toml"]
    return lambda: dict(zip(["b1", "b2", "b3"], start_cloud(flags=flags), strict=True))


def test_it_moves_at_once_when_its_broker_stops(named_cloud):
    play(partial(moves, signal.SIGTERM), named_cloud())


def test_it_outlasts_a_broker_that_dies_hangs_or_is_cut_off(named_cloud):
    """Each story waits for a lease to end, so they are played side by side."""
    stories = [partial(moves, signal.SIGKILL), partial(moves, signal.SIGSTOP), rests_while_cut_off]
    with ThreadPoolExecutor(len(stories)) as threads:
        for outcome in [threads.submit(play, story, named_cloud()) for story in stories]:
            outcome.result()


def play(story, cloud):
    with Receiver() as receiver:
        story(dict(cloud), receiver)
    # Stopping all at once, they would wait in vain for one to take over.
    for broker in cloud.values():
        broker.process.terminate()
        broker.process.wait(PATIENCE_SECONDS)


def moves(fate, cloud, receiver):
    cloud["b2"].run("topic", "create", "orders", "--replicas", "3")
    secret = create(cloud["b3"], "hook", receiver.url, *PATIENTLY)
    publish(cloud["b1"], *range(20))
    assert [number(receiver.next()) for _ in range(20)] == list(range(20))
    for broker in cloud.values():
        until(lambda broker=broker: (info := show(broker, "hook"))["status"]["delivered"] == 20 and info["lag"] == 0)
    first = show(cloud["b1"], "hook")["broker"]
    gone, other = cloud.pop(first), next(iter(cloud.values()))

    gone.is_killed = fate == signal.SIGKILL
    gone.process.send_signal(fate)
    try:
        until(lambda: (info := show(other, "hook"))["broker"] != first and info["state"] == "running")
    finally:
        gone.process.send_signal(signal.SIGCONT)
    publish(other, *range(20, 40))

    posts = []
    while len(posts) < 20:
        # What the first broker had not stored of its acknowledgements may come again.
        posts += [post for post in [receiver.next()] if number(post) >= 20 or fate == signal.SIGTERM]
    assert [number(post) for post in posts] == list(range(20, 40))
    assert len({post.client_port for post in posts}) == 1
    verify(posts[-1], secret)
    if fate == signal.SIGSTOP:
        until(lambda: (info := show(gone, "hook"))["broker"] != first and info["state"] == "running")


def rests_while_cut_off(cloud, receiver):
    create(cloud["b1"], "hook", receiver.url)
    holder = cloud.pop(until(lambda: (info := show(cloud["b1"], "hook"))["state"] == "running" and info["broker"]))
    # The topic is that broker's alone, so nothing but the lease keeps it from delivering.
    publish(holder, 1)
    assert number(receiver.next()) == 1

    for other in cloud.values():
        other.process.send_signal(signal.SIGSTOP)
    try:
        until(lambda: show(holder, "hook")["state"] == "waiting")
        publish(holder, 2)
        assert show(holder, "hook")["lag"] == 1 and receiver.posts.empty()
    finally:
        for other in cloud.values():
            other.process.send_signal(signal.SIGCONT)

    assert number(receiver.next()) == 2
