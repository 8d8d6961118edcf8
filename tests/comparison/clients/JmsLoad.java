import jakarta.jms.*;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Locale;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Sends alarms of 500 bytes through a broker, and checks that each reaches its one consumer once and in order.
 *
 * <p>Its arguments are a scenario, the broker's URL and its process id. Each line of input is the length of a run in
 * seconds, and is answered by a line of JSON.
 */
public class JmsLoad implements CompletionListener {
    private static final int SIZE = 500;
    private static final int SELECTORS = 1000;
    private static final int IN_FLIGHT = 256;
    private static final String OPENING = "<Alarm><notifId>";

    private final String scenario;
    private final int elements;
    /** Bounds the messages that have not arrived: at a slow broker, few enough for a run to end on time. */
    private final int window;
    private final Semaphore undelivered;
    private final Semaphore unconfirmed = new Semaphore(IN_FLIGHT);
    private final Session session;
    private final MessageProducer producer;
    private long sent;

    JmsLoad(String scenario, String url) throws JMSException {
        this.scenario = scenario;
        elements = scenario.equals("xpath") ? SELECTORS : 1;
        window = elements > 1 ? 32 : 4096;
        undelivered = new Semaphore(window);
        var factory = new JmsConnectionFactory(url + "?jms.validateSelector=false");
        boolean isPersistent = scenario.equals("queue") || scenario.equals("waiting");

        Connection receiving = factory.createConnection();
        Session listening = receiving.createSession(Session.AUTO_ACKNOWLEDGE);
        Destination alarms = isPersistent ? listening.createQueue("alarms") : listening.createTopic("alarms");
        for (int element = 0; element < elements; element++) {
            String xpath = "XPATH '/Alarm[objName/meName=\"ne-" + element + "\" and perceivedSeverity=\"MAJOR\"]'";
            listening.createConsumer(alarms, elements > 1 ? xpath : null).setMessageListener(checker(element));
        }
        receiving.start();

        session = factory.createConnection().createSession(Session.AUTO_ACKNOWLEDGE);
        producer = session.createProducer(alarms);
        producer.setDeliveryMode(isPersistent ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT);
    }

    private MessageListener checker(int element) {
        long[] next = {element};
        return message -> {
            try {
                String body = ((TextMessage) message).getText();
                long number = Long.parseLong(body, OPENING.length(), body.indexOf('<', OPENING.length()), 10);
                if (number != next[0] || body.length() != SIZE) {
                    throw new JMSException("alarm " + number + " came in place of " + next[0]);
                }
            } catch (JMSException | RuntimeException failure) {
                onException(message, failure);
            }
            next[0] += elements;
            undelivered.release();
        };
    }

    private String alarm(long number) {
        String start = OPENING + number + "</notifId><objName><mdName>london</mdName><meName>ne-" + number % elements
                + "</meName><ptpName>/shelf=2/slot=11/port=30</ptpName></objName><aType>communicationsAlarm</aType>"
                + "<aTime>2026-03-01T09:30:00Z</aTime><perceivedSeverity>MAJOR</perceivedSeverity>"
                + "<probableCause>lossOfSignal</probableCause><isClearable>true</isClearable><additionalText>";
        String end = "</additionalText></Alarm>";
        return start + "x".repeat(SIZE - start.length() - end.length()) + end;
    }

    private String run(double seconds, ProcessHandle broker) throws Exception {
        long first = sent, cpu = cpuNanos(broker), began = System.nanoTime();
        while (System.nanoTime() - began < seconds * 1e9) {
            take(undelivered, 1);
            TextMessage message = session.createTextMessage(alarm(sent++));
            if (scenario.equals("queue")) {
                take(unconfirmed, 1);
                producer.send(message, this);
            } else {
                producer.send(message);
            }
        }
        take(undelivered, window);
        undelivered.release(window);
        double messages = sent - first, rate = messages * 1e9 / (System.nanoTime() - began);
        String form = "{\"messages_per_s\":%f,\"broker_cpu_us_per_message\":%f}";
        return String.format(Locale.ROOT, form, rate, (cpuNanos(broker) - cpu) / 1e3 / messages);
    }

    private static void take(Semaphore room, int places) throws Exception {
        if (!room.tryAcquire(places, 60, TimeUnit.SECONDS)) {
            throw new JMSException("messages were lost");
        }
    }

    private static long cpuNanos(ProcessHandle process) {
        return process.info().totalCpuDuration().orElseThrow().toNanos();
    }

    @Override
    public void onCompletion(Message message) {
        unconfirmed.release();
    }

    @Override
    public void onException(Message message, Exception failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var load = new JmsLoad(arguments[0], arguments[1]);
        var broker = ProcessHandle.of(Long.parseLong(arguments[2])).orElseThrow();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.println(load.run(Double.parseDouble(line), broker));
        }
        System.exit(0);
    }
}
