import jakarta.jms.*;
import java.util.*;

/** Local transactions. */
public class TransactionCases extends Cases {
    private Session transacted() throws JMSException {
        return connection.createSession(Session.SESSION_TRANSACTED);
    }

    public void sendsTakeEffectOnlyAtCommit() throws Exception {
        Session transacted = transacted();
        for (Destination destination : List.of(queue, topic, session.createTemporaryQueue())) {
            MessageConsumer consumer = session.createConsumer(destination);
            send(transacted, destination, "undone");
            transacted.rollback();
            send(transacted, destination, "a", "b");
            holds(consumer);
            transacted.commit();
            holds(consumer, "a", "b");
        }
        transacted.commit();
    }

    public void aRollbackRedeliversInOrder() throws Exception {
        Session transacted = connectAsClient().createSession(Session.SESSION_TRANSACTED);
        Topic kept = session.createTopic(name + "/kept");
        Map<Destination, MessageConsumer> consumers = new LinkedHashMap<>();
        for (Destination it : List.of(queue, topic, transacted.createTemporaryQueue(), transacted.createTemporaryTopic())) {
            consumers.put(it, transacted.createConsumer(it));
        }
        consumers.put(kept, transacted.createDurableConsumer(kept, "s"));
        for (var entry : consumers.entrySet()) {
            MessageConsumer consumer = entry.getValue();
            send(entry.getKey(), "a", "b", "c");
            for (int time = 1; time <= 2; time++) {
                delivered(consumer, "a", time);
                delivered(consumer, "b", time);
                transacted.rollback();
            }
            delivered(consumer, "a", 3);
            delivered(consumer, "b", 3);
            delivered(consumer, "c", 1);
            transacted.commit();
            holds(consumer);
        }
    }

    public void receivesAndSendsCommitTogether() throws Exception {
        send(queue, "a", "b");
        Destination results = session.createQueue(name + "-results");
        try (Session transacted = connect("jms.prefetchPolicy.all=0").createSession(Session.SESSION_TRANSACTED)) {
            MessageConsumer consumer = transacted.createConsumer(queue);
            send(transacted, results, consumer.receiveNoWait().getBody(String.class) + "!");
            transacted.commit();
            send(transacted, results, consumer.receiveNoWait().getBody(String.class) + "!");
        }
        holds(session.createConsumer(results), "a!");
        delivered(session.createConsumer(queue), "b", 2);
    }

    public void aClosedConsumersMessagesStillCommit() throws Exception {
        send(queue, "a", "b");
        Session transacted = transacted();
        try (MessageConsumer consumer = transacted.createConsumer(queue)) {
            delivered(consumer, "a", 1);
        }
        transacted.commit();
        holds(session.createConsumer(queue), "b");
    }

    /** The topic {@code checked} has a schema. */
    public void aRefusedMessageRollsAllBack() throws Exception {
        send(queue, "input");
        MessageConsumer watcher = session.createConsumer(topic);
        Session transacted = transacted();
        MessageConsumer consumer = transacted.createConsumer(queue);
        delivered(consumer, "input", 1);
        send(transacted, topic, "fine");
        send(transacted, session.createTopic("checked"), "<unknown/>");
        fails(TransactionRolledBackException.class, "schema", transacted::commit);
        holds(watcher);
        delivered(consumer, "input", 2);
    }

    public void aMessageThatAlwaysFailsIsADeadLetter() throws Exception {
        MessageConsumer letters = session.createConsumer(session.createTopic("dead-letters/queue:" + name + "/queue"));
        send(queue, "poison", "next");
        Session transacted = transacted();
        MessageConsumer consumer = transacted.createConsumer(queue);
        for (int time = 1; time <= 5; time++) {
            delivered(consumer, "poison", time);
            transacted.rollback();
        }
        delivered(consumer, "next", 1);
        delivered(letters, "poison", 1);
    }
}
