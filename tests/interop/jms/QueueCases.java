import jakarta.jms.*;
import jakarta.jms.Queue;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;

/** Point-to-point messaging, and acknowledging. */
public class QueueCases extends Cases {
    private static final int INDIVIDUAL_ACKNOWLEDGE = 101;
    private static final int NO_ACKNOWLEDGE = 100;

    public void aQueueKeepsMessagesForALaterConsumer() throws Exception {
        send(queue, "a", "b");
        for (int mode : new int[] {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, NO_ACKNOWLEDGE}) {
            try (Connection other = connect("")) {
                holds(other.createSession(mode).createConsumer(queue), "a", "b");
            }
            send(queue, "a", "b");
        }
    }

    public void aListenerGetsThousandsInOrder() throws Exception {
        BlockingQueue<Message> heard = new LinkedBlockingQueue<>();
        connect("").createSession().createConsumer(queue).setMessageListener(heard::add);
        MessageProducer producer = session.createProducer(queue);
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        String padding = " ".repeat(300);
        for (int nth = 0; nth < 5000; nth++) {
            producer.send(session.createTextMessage(nth + padding));
        }
        for (int nth = 0; nth < 5000; nth++) {
            same(nth + padding, heard.poll(PATIENCE, TimeUnit.MILLISECONDS).getBody(String.class));
        }
    }

    public void consumersShareAQueue() throws Exception {
        MessageConsumer first = session.createConsumer(queue);
        MessageConsumer second = connect("").createSession().createConsumer(queue);
        same(null, second.receiveNoWait());
        String[] texts = IntStream.range(10, 30).mapToObj(String::valueOf).toArray(String[]::new);
        send(queue, texts);
        List<String> all = drain(first);
        same(true, all.size() > 0 && all.addAll(drain(second)));
        same(List.of(texts), all.stream().sorted().toList());
    }

    public void aConsumerWithoutPrefetchHoldsNothing() throws Exception {
        Connection puller = connect("jms.prefetchPolicy.all=0");
        MessageConsumer first = puller.createSession().createConsumer(queue);
        MessageConsumer second = puller.createSession().createConsumer(queue);
        same(null, first.receive(1));
        for (int round = 0; round < 10; round++) {
            send(queue, "a", "b", "c");
            same("a", first.receiveNoWait().getBody(String.class));
            same("b", second.receive(1).getBody(String.class));
            holds(first, "c");
        }
    }

    public void selectorsLeaveTheRestToOthers() throws Exception {
        sendWith(queue, "red", "colour", "red");
        sendWith(queue, "blue", "colour", "blue");
        holds(session.createConsumer(queue, "colour = 'blue'"), "blue");
        holds(session.createConsumer(queue), "red");
    }

    public void whatWasOnlyPrefetchedIsNotRedelivered() throws Exception {
        send(queue, "a", "b", "c", "d");
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            delivered(consumer, "a", 1);
        }
        try (Session other = connection.createSession()) {
            delivered(other.createConsumer(queue), "b", 1);
        }
        try (Connection other = connect("")) {
            delivered(other.createSession().createConsumer(queue), "c", 1);
        }
        delivered(session.createConsumer(queue), "d", 1);
    }

    public void whatWasNotAcknowledgedIsRedelivered() throws Exception {
        send(queue, "a", "b", "c");
        try (Session other = connection.createSession(Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = other.createConsumer(queue);
            delivered(consumer, "a", 1).acknowledge();
            delivered(consumer, "b", 1);
        }
        try (Connection other = connect("")) {
            delivered(other.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue), "b", 2);
        }
        MessageConsumer consumer = session.createConsumer(queue);
        delivered(consumer, "b", 3);
        delivered(consumer, "c", 1);
    }

    public void recoverBeginsAtTheFirstUnacknowledged() throws Exception {
        send(queue, "a", "b");
        try (Session other = connection.createSession(Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = other.createConsumer(queue);
            holds(consumer, "a", "b");
            other.recover();
            delivered(consumer, "a", 2);
            delivered(consumer, "b", 2).acknowledge();
        }
        holds(session.createConsumer(queue));
    }

    public void individualAcknowledgement() throws Exception {
        send(queue, "a", "b");
        try (Session other = connection.createSession(INDIVIDUAL_ACKNOWLEDGE)) {
            MessageConsumer consumer = other.createConsumer(queue);
            delivered(consumer, "a", 1);
            delivered(consumer, "b", 1).acknowledge();
        }
        holds(session.createConsumer(queue), "a");
    }

    public void theHighestPriorityGoesFirst() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        for (int priority : new int[] {1, 9, 4}) {
            producer.send(session.createTextMessage("" + priority), DeliveryMode.PERSISTENT, priority, 0);
        }
        holds(session.createConsumer(queue), "9", "4", "1");
    }

    public void anExpiredMessageIsADeadLetter() throws Exception {
        Session lenient = connect("jms.validatePropertyNames=false").createSession();
        MessageConsumer letters = lenient.createConsumer(session.createTopic("dead-letters/queue:" + name + "/queue"));
        session.createProducer(queue).send(session.createTextMessage("late"), DeliveryMode.PERSISTENT, 4, 1);
        same("expired", delivered(letters, "late", 1).getStringProperty("dead-reason"));
        holds(session.createConsumer(queue));
    }

    public void aBrowserShowsWhatWaitsAndTakesNothing() throws Exception {
        same(List.of(), browse(queue, null));
        for (int nth = 1; nth <= 4; nth++) {
            sendWith(queue, "m" + nth, "n", nth);
        }
        holds(session.createConsumer(queue, "n = 2"), "m2");
        same(List.of("m1", "m3", "m4"), browse(queue, null));
        same(List.of("m3", "m4"), browse(queue, "n > 1"));
        holds(session.createConsumer(queue), "m1", "m3", "m4");
        same(List.of(), browse(queue, null));
    }

    private List<String> browse(Queue queue, String selector) throws JMSException {
        List<String> texts = new ArrayList<>();
        try (QueueBrowser browser = session.createBrowser(queue, selector)) {
            for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
                texts.add(((TextMessage) messages.nextElement()).getText());
            }
        }
        return texts;
    }

    public void anAnonymousProducerSendsAnywhere() throws Exception {
        MessageConsumer subscriber = session.createConsumer(topic);
        Queue temporary = session.createTemporaryQueue();
        MessageProducer producer = session.createProducer(null);
        for (Destination destination : List.of(queue, topic, temporary)) {
            producer.send(destination, session.createTextMessage("a"));
        }
        for (MessageConsumer it : List.of(subscriber, session.createConsumer(queue), session.createConsumer(temporary))) {
            holds(it, "a");
        }
    }

    public void aTemporaryQueueKeepsSelectsAndIsDeleted() throws Exception {
        TemporaryQueue temporary = session.createTemporaryQueue();
        Session other = connect("").createSession();
        send(other, temporary, "early");
        sendWith(temporary, "red", "colour", "red");
        same(List.of("early", "red"), browse(temporary, null));
        try (MessageConsumer consumer = session.createConsumer(temporary, "colour = 'red'")) {
            holds(consumer, "red");
        }
        try (MessageConsumer consumer = session.createConsumer(temporary)) {
            holds(consumer, "early");
        }
        fails(InvalidDestinationException.class, "", () -> other.createConsumer(temporary));
        Message request = session.createMessage();
        request.setJMSReplyTo(temporary);
        // Another object, which does not know of the deletion.
        MessageProducer producer = other.createProducer(passed(request).getJMSReplyTo());
        temporary.delete();
        fails(InvalidDestinationException.class, "", () -> producer.send(other.createMessage()));
    }

    public void aQueueRequestorIsAnswered() throws Exception {
        Session serving = connect("").createSession();
        serving.createConsumer(queue).setMessageListener(request -> {
            try {
                send(serving, request.getJMSReplyTo(), request.getBody(String.class) + "!");
            } catch (JMSException failure) {
                throw new AssertionError(failure);
            }
        });
        QueueSession asking = ((QueueConnection) connection).createQueueSession(false, Session.AUTO_ACKNOWLEDGE);
        same("hi!", new QueueRequestor(asking, queue).request(asking.createTextMessage("hi")).getBody(String.class));
    }

    public void aConnectionConsumerFeedsAServerSession() throws Exception {
        Session pooled = connection.createSession();
        var received = new CompletableFuture<Message>();
        pooled.setMessageListener(received::complete);
        connection.createConnectionConsumer(queue, null, () -> new ServerSession() {
            public Session getSession() {
                return pooled;
            }

            public void start() {
                new Thread(pooled).start();
            }
        }, 1);
        send(session, queue, "hi");
        same("hi", received.get(PATIENCE, TimeUnit.MILLISECONDS).getBody(String.class));
    }

    public void administeredObjectsComeFromJndiAndIdsCanBeLeftOut() throws Exception {
        var naming = new javax.naming.InitialContext(new Hashtable<>(Map.of(
                "java.naming.factory.initial", "org.apache.qpid.jms.jndi.JmsInitialContextFactory",
                "connectionfactory.tidings", url,
                "queue.jobs", queue.getQueueName())));
        try (JMSContext context = ((ConnectionFactory) naming.lookup("tidings")).createContext()) {
            context.createProducer().setDisableMessageID(true).send((Queue) naming.lookup("jobs"), "hi");
        }
        Message message = session.createConsumer(queue).receive(PATIENCE);
        same("hi", message.getBody(String.class));
        same(null, message.getJMSMessageID());
    }

    public void presettledSendsAreStored() throws Exception {
        try (Connection careless = connect("jms.presettlePolicy.presettleProducers=true")) {
            send(careless.createSession(), queue, "a", "b");
        }
        holds(session.createConsumer(queue), "a", "b");
    }
}
