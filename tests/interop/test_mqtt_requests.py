"""Requests and replies between MQTT 5 and the other protocols."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import stomp_client
from jms_client import jms  # noqa: F401
from mqtt_rig import Client

CORRELATION = b"\0\x07"

# It asks first, which tells MQTT's side that it is listening, and then answers.
JMS_PEER = """
import jakarta.jms.*;

public class Example {
    public static void main(String[] arguments) throws Exception {
        try (JMSContext context = new org.apache.qpid.jms.JmsConnectionFactory("%s").createContext()) {
            JMSConsumer requests = context.createConsumer(context.createTopic("prices"));
            Queue inbox = context.createTemporaryQueue();
            JMSConsumer replies = context.createConsumer(inbox);
            context.createProducer().setJMSReplyTo(inbox).setJMSCorrelationID("7")
                    .send(context.createTopic("stock"), "<ask/>");
            Message reply = replies.receive();
            System.out.println(reply.getJMSCorrelationID());

            Message request = requests.receive();
            context.createProducer().setJMSCorrelationID(request.getJMSCorrelationID())
                    .send(request.getJMSReplyTo(), "<price>12</price>");
        }
    }
}
"""


@pytest.fixture
def broker(start_broker):
    return start_broker("mqtt://127.0.0.1:0", "stomp://127.0.0.1:0", "amqp://127.0.0.1:0")


@pytest.fixture
def client(broker):
    client = Client().connect(broker.address("mqtt"))
    client.subscribe("replies/me")
    client.subscribe("stock")
    return client


def ask(client):
    assert client.publish("prices", "<ask/>", ResponseTopic="replies/me", CorrelationData=CORRELATION) == "Success"


def assert_answered(client):
    reply = client.take()
    assert (reply.payload.strip(), reply.properties.CorrelationData) == (b"<price>12</price>", CORRELATION)


def answer(client):
    asked = client.take().properties
    assert client.publish(asked.ResponseTopic, "<stock/>", CorrelationData=asked.CorrelationData) == "Success"


def test_a_native_provider_answers(broker, client):
    command = [broker.binary, "reply", "prices", "--exec", "echo '<price>12</price>'", "--url", broker.url("tcp")]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as provider:
        try:
            provider.stderr.readline()
            ask(client)
            assert_answered(client)
        finally:
            provider.terminate()


def test_a_stomp_client_asks_and_answers(broker, client):
    peer = stomp_client.Client(broker, "1.2")
    peer.send("/topic/stock", "<ask/>", headers={"reply-to": "/temp-queue/replies", "correlation-id": "7"})
    answer(client)
    reply = peer.message()
    assert (reply.body, reply.headers["correlation-id"]) == (b"<stock/>", "7")

    peer.subscribe("/topic/prices")
    ask(client)
    asked = peer.message().headers
    peer.send(asked["reply-to"], "<price>12</price>", headers={"correlation-id": asked["correlation-id"]})
    assert_answered(client)


def test_a_jms_client_asks_and_answers(broker, client, jms):  # noqa: F811
    with ThreadPoolExecutor() as pool:
        printed = pool.submit(jms.run_source, JMS_PEER % broker.url("amqp"))
        answer(client)
        ask(client)
        assert_answered(client)
        assert printed.result().split() == ["7"]
