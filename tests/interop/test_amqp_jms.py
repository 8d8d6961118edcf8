"""Runs the cases in jms/ with Qpid JMS: all in one JVM, against one broker and against a cloud."""

import re
import subprocess
import threading

import pytest
from amqp_client import leader_and_follower
from jms_client import SOURCES, jms  # noqa: F401
from rig import PATIENCE_SECONDS, Broker

CASES = [
    (source.stem, method)
    for source in sorted(SOURCES.glob("?*Cases.java"))
    for method in re.findall(r"public void (\w+)\(\) throws", source.read_text())
]

# Those whose consumers or questions go to another broker, if that leads the topic.
ACROSS_BROKERS = [
    ("QueueCases", "aConsumerWithoutPrefetchHoldsNothing"),
    ("QueueCases", "aBrowserShowsWhatWaitsAndTakesNothing"),
    ("QueueCases", "whatWasNotAcknowledgedIsRedelivered"),
    ("TopicCases", "eachSubscriberGetsACopyFromThenOn"),
    ("TopicCases", "aDurableKeepsMessagesUntilItIsUnsubscribed"),
    ("TransactionCases", "aRollbackRedeliversInOrder"),
    ("TransactionCases", "receivesAndSendsCommitTogether"),
]

SCHEMA = '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="known"/></schema>'


@pytest.fixture(scope="module")
def run_case(jms):  # noqa: F811
    def run(group, method, broker):
        watchdog = threading.Timer(2 * PATIENCE_SECONDS, java.kill)
        watchdog.start()
        print(group, method, broker.url("amqp"), file=java.stdin, flush=True)
        report = ""
        while line := java.stdout.readline().rstrip("\n"):
            report += line + "\n"
        watchdog.cancel()
        assert report == "ok\n", report

    with subprocess.Popen(jms.command("Cases"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java:
        yield run
        java.kill()


@pytest.fixture(scope="module")
def broker(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jms")
    broker = Broker.start(binary, ["tcp://127.0.0.1:0", "amqp://127.0.0.1:0"], folder / "data", ())
    with broker.process as process:
        try:
            (folder / "known.xsd").write_text(SCHEMA)
            broker.run("topic", "create", "checked", "--schema", folder / "known.xsd")
            yield broker
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(("group", "method"), CASES)
def test_jms(run_case, broker, group, method):
    run_case(group, method, broker)


def test_jms_through_a_broker_that_does_not_lead(run_case, start_cloud):
    cloud = start_cloud("amqp://127.0.0.1:0")
    for group, method in ACROSS_BROKERS:
        cloud[0].run("topic", "create", method, "--replicas", "3")
        _, follower = leader_and_follower(cloud, method)
        run_case(group, method, follower)
