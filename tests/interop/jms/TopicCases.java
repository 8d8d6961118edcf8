import jakarta.jms.*;
import java.util.*;

/** Publish and subscribe. */
public class TopicCases extends Cases {
    public void eachSubscriberGetsACopyFromThenOn() throws Exception {
        send(topic, "before");
        MessageConsumer first = session.createConsumer(topic);
        MessageConsumer second = connect("jms.prefetchPolicy.all=0").createSession().createConsumer(topic);
        for (int round = 0; round < 10; round++) {
            send(topic, "a", "b");
            holds(first, "a", "b");
            holds(second, "a", "b");
        }
    }

    public void aStalledSubscriberHoldsUpNoOtherAndMissesNothing() throws Exception {
        Connection shared = connect("jms.prefetchPolicy.all=5");
        MessageConsumer stalled = shared.createSession().createConsumer(topic);
        MessageConsumer lively = shared.createSession().createConsumer(topic);
        String padding = " ".repeat(100_000);
        for (int nth = 0; nth < 120; nth++) {
            send(topic, nth + padding);
            delivered(lively, nth + padding, 1);
        }
        for (int nth = 0; nth < 120; nth++) {
            same(nth + padding, stalled.receiveNoWait().getBody(String.class));
        }
    }

    public void aStalledSubscriberFillsATemporaryTopicWhileAnotherKeepsUp() throws Exception {
        Session own = connect("jms.prefetchPolicy.all=1").createSession();
        Topic temporary = own.createTemporaryTopic();
        MessageConsumer lively = own.createConsumer(temporary);
        MessageConsumer stalled = own.createConsumer(temporary);
        List<String> sent = new ArrayList<>();
        fails(ResourceAllocationException.class, "", () -> {
            while (sent.size() < 24) {
                String text = sent.size() + " ".repeat(1 << 20);
                send(own, temporary, text);
                delivered(lively, text, 1);
                sent.add(text);
            }
        });
        same(true, sent.size() >= 15 && sent.equals(drain(stalled)));
        send(own, temporary, "again");
        holds(stalled, "again");
    }

    public void aPatternTakesManyTopics() throws Exception {
        MessageConsumer consumer = session.createConsumer(session.createTopic(name + "/**"));
        send(topic, "a");
        same(topic, delivered(consumer, "a", 1).getJMSDestination());
    }

    public void noLocalSparesAConnectionItsOwn() throws Exception {
        for (Topic each : List.of(topic, session.createTemporaryTopic())) {
            MessageConsumer consumer = session.createConsumer(each, null, true);
            MessageConsumer everything = session.createConsumer(each);
            send(each, "own");
            send(connect("").createSession(), each, "other");
            holds(consumer, "other");
            holds(everything, "own", "other");
        }
    }

    public void aDurableWithNoLocalSparesAClientIdItsOwn() throws Exception {
        try (Connection client = connectAsClient()) {
            client.createSession().createDurableSubscriber(topic, "s", null, true).close();
            send(client.createSession(), topic, "own");
        }
        send(topic, "other");
        holds(connectAsClient().createSession().createDurableSubscriber(topic, "s", null, true), "other");
    }

    public void aDurableKeepsMessagesUntilItIsUnsubscribed() throws Exception {
        try (Connection client = connectAsClient()) {
            client.createSession().createDurableSubscriber(topic, "s");
        }
        send(topic, "a", "b");
        Session client = connectAsClient().createSession();
        try (MessageConsumer consumer = client.createDurableSubscriber(topic, "s")) {
            delivered(consumer, "a", 1);
        }
        try (MessageConsumer consumer = client.createDurableSubscriber(topic, "s")) {
            delivered(consumer, "b", 1);
        }
        send(topic, "dropped");
        client.unsubscribe("s");
        fails(InvalidDestinationException.class, "", () -> client.unsubscribe("s"));
        holds(client.createDurableSubscriber(topic, "s"));
    }

    public void anotherSelectorBeginsADurableAnew() throws Exception {
        Session client = connectAsClient().createSession();
        client.createDurableSubscriber(topic, "s", "n > 0 AND JMSType IS NULL", false).close();
        sendWith(topic, "kept", "n", 2);
        try (MessageConsumer consumer = client.createDurableSubscriber(topic, "s", "n > 0 AND JMSType IS NULL", false)) {
            holds(consumer, "kept");
        }
        sendWith(topic, "old", "n", 2);
        MessageConsumer consumer = client.createDurableSubscriber(topic, "s", "n > 1", false);
        sendWith(topic, "new", "n", 2);
        holds(consumer, "new");
    }

    public void aClientIdIsOneConnectionsAtATime() throws Exception {
        Connection first = connectAsClient();
        fails(InvalidClientIDException.class, name, this::connectAsClient);
        first.close();
        same(name, connectAsClient().getClientID());
    }

    public void aSharedSubscriptionLastsAsLongAsItsConsumers() throws Exception {
        Session other = connect("").createSession();
        try (MessageConsumer first = session.createSharedConsumer(topic, name);
                MessageConsumer second = other.createSharedConsumer(topic, name)) {
            same(null, second.receiveNoWait());
            send(topic, "a", "b");
            same(List.of(1, 1), List.of(drain(first).size(), drain(second).size()));
            fails(JMSException.class, "in use", () -> connect("").createSession().createSharedConsumer(topic, name, "n = 1"));
        }
        send(topic, "for nobody");
        MessageConsumer later = session.createSharedConsumer(topic, name);
        send(topic, "c");
        holds(later, "c");
    }

    public void aSharedDurableSubscriptionOutlastsThem() throws Exception {
        session.createSharedDurableConsumer(topic, name).close();
        send(topic, "a");
        try (MessageConsumer consumer = connect("").createSession().createSharedDurableConsumer(topic, name)) {
            holds(consumer, "a");
            fails(JMSException.class, "other consumers", () -> session.unsubscribe(name));
        }
        send(topic, "dropped");
        session.unsubscribe(name);
        holds(session.createSharedDurableConsumer(topic, name));
    }

    public void aNameIsSharedOrNot() throws Exception {
        Session client = connectAsClient().createSession();
        client.createDurableConsumer(topic, "s").close();
        fails(JMSException.class, "not shared", () -> client.createSharedDurableConsumer(topic, "s"));
    }

    public void eachConsumerOfAVirtualTopicHasAQueue() throws Exception {
        MessageConsumer first = session.createConsumer(session.createQueue("Consumer.A.VirtualTopic." + name));
        MessageConsumer second = session.createConsumer(session.createQueue("Consumer.B.VirtualTopic." + name));
        send(session.createTopic("VirtualTopic." + name), "a");
        holds(first, "a");
        holds(second, "a");
    }

    public void theSimplifiedApiWorksWithoutSasl() throws Exception {
        try (JMSContext context = new org.apache.qpid.jms.JmsConnectionFactory(url + "?amqp.saslLayer=false").createContext()) {
            JMSConsumer consumer = context.createConsumer(topic);
            context.createProducer().send(topic, Map.<String, Object>of("n", 1));
            same(Map.of("n", 1), consumer.receiveBody(Map.class, PATIENCE));
        }
    }
}
