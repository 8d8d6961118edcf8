import jakarta.jms.*;
import jakarta.jms.Queue;
import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.util.*;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * What the cases have in common, and the program that runs them: for each line {@code CLASS METHOD URL} that it reads,
 * it prints {@code ok} or a stack trace, and then an empty line.
 */
public abstract class Cases {
    static final long PATIENCE = 20_000;

    /** The case's own, for its destinations. */
    String name;
    String url;
    /** A started connection, and a session of it that acknowledges by itself. */
    Connection connection;
    Session session;
    Queue queue;
    Topic topic;

    private final List<Connection> connections = new ArrayList<>();

    interface Attempt {
        void run() throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; System.out.println()) {
            String[] words = line.split(" ");
            try {
                ((Cases) Class.forName(words[0]).getDeclaredConstructor().newInstance()).run(words[1], words[2]);
                System.out.println("ok");
            } catch (InvocationTargetException failure) {
                failure.getCause().printStackTrace(System.out);
            } catch (JMSException failure) {
                failure.printStackTrace(System.out);
            }
        }
    }

    private void run(String method, String url) throws Exception {
        this.name = method;
        this.url = url;
        try {
            connection = connect("");
            session = connection.createSession();
            queue = session.createQueue(name + "/queue");
            topic = session.createTopic(name + "/topic");
            getClass().getMethod(method).invoke(this);
        } finally {
            for (Connection each : connections) {
                each.close();
            }
        }
    }

    Connection connect(String options) throws JMSException {
        String timeouts = "jms.requestTimeout=" + PATIENCE + "&jms.sendTimeout=" + PATIENCE;
        String whole = url + (url.contains("?") ? "&" : "?") + timeouts + (options.isEmpty() ? "" : "&" + options);
        Connection made = new JmsConnectionFactory(whole).createConnection();
        connections.add(made);
        made.start();
        return made;
    }

    /** A connection with the case's name as its client id. */
    Connection connectAsClient() throws JMSException {
        return connect("jms.clientID=" + name);
    }

    void send(Destination destination, String... texts) throws JMSException {
        send(session, destination, texts);
    }

    static void send(Session session, Destination destination, String... texts) throws JMSException {
        try (MessageProducer producer = session.createProducer(destination)) {
            for (String text : texts) {
                producer.send(session.createTextMessage(text));
            }
        }
    }

    /** Sends a text with one property. */
    void sendWith(Destination destination, String text, String property, Object value) throws JMSException {
        Message message = session.createTextMessage(text);
        message.setObjectProperty(property, value);
        session.createProducer(destination).send(message);
    }

    /** The message as a consumer of the queue gets it. */
    @SuppressWarnings("unchecked")
    <M extends Message> M passed(M message) throws JMSException {
        session.createProducer(queue).send(message);
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            return (M) next(consumer);
        }
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(PATIENCE), "no message came");
    }

    /** Requires these texts and no more, without any wait. */
    static void holds(MessageConsumer consumer, String... texts) throws JMSException {
        same(List.of(texts), drain(consumer));
    }

    static List<String> drain(MessageConsumer consumer) throws JMSException {
        List<String> texts = new ArrayList<>();
        for (Message message; (message = consumer.receiveNoWait()) != null; ) {
            texts.add(message.getBody(String.class));
        }
        return texts;
    }

    /** Requires that the next message has this text, and comes for that time. */
    static Message delivered(MessageConsumer consumer, String text, int time) throws JMSException {
        Message message = next(consumer);
        same(text, message.getBody(String.class));
        same(time, message.getIntProperty("JMSXDeliveryCount"));
        same(time > 1, message.getJMSRedelivered());
        return message;
    }

    static void same(Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", but got " + actual);
        }
    }

    static void fails(Class<? extends Exception> kind, String words, Attempt attempt) throws Exception {
        try {
            attempt.run();
        } catch (Exception failure) {
            if (kind.isInstance(failure) && String.valueOf(failure.getMessage()).contains(words)) {
                return;
            }
            throw failure;
        }
        throw new AssertionError("expected " + kind.getSimpleName());
    }
}
