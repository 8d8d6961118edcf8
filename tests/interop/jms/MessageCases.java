import jakarta.jms.*;
import java.util.*;

/** The message model: bodies, headers, properties and selectors. */
public class MessageCases extends Cases {
    private static final Map<String, Object> PRIMITIVES = Map.of(
            "aBoolean", true, "aByte", (byte) -7, "aShort", (short) 300, "anInt", 70_000, "aLong", 5L,
            "aFloat", 1.5f, "aDouble", -0.1, "aString", "Zoë ☃");

    public void textMessages() throws Exception {
        for (String text : new String[] {"<a>Zoë 😀</a>", "", null}) {
            same(text, passed(session.createTextMessage(text)).getText());
        }
    }

    public void bytesMessagesOfManyFrames() throws Exception {
        byte[] bytes = new byte[3_000_000];
        new Random(1).nextBytes(bytes);
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(bytes);
        same(bytes, passed(message).getBody(byte[].class));
        same(0L, passed(session.createBytesMessage()).getBodyLength());
    }

    public void mapMessages() throws Exception {
        MapMessage message = session.createMapMessage();
        for (var entry : PRIMITIVES.entrySet()) {
            message.setObject(entry.getKey(), entry.getValue());
        }
        same(PRIMITIVES, passed(message).getBody(Map.class));
    }

    public void streamMessages() throws Exception {
        List<Object> values = new ArrayList<>(PRIMITIVES.values());
        values.addAll(List.of('c', new byte[] {1, 2}));
        StreamMessage message = session.createStreamMessage();
        for (Object value : values) {
            message.writeObject(value);
        }
        StreamMessage received = passed(message);
        for (Object value : values) {
            same(value, received.readObject());
        }
        fails(MessageEOFException.class, "", received::readObject);
    }

    public void objectMessages() throws Exception {
        UUID object = new UUID(1, 2);
        same(object, passed(session.createObjectMessage(object)).getObject());
    }

    public void bodilessMessagesKeepEveryTypeOfProperty() throws Exception {
        Message message = session.createMessage();
        for (var entry : PRIMITIVES.entrySet()) {
            message.setObjectProperty(entry.getKey(), entry.getValue());
        }
        message.setStringProperty("aNull", null);
        Message received = passed(message);
        same(message.getClass(), received.getClass());
        for (var entry : PRIMITIVES.entrySet()) {
            same(entry.getValue(), received.getObjectProperty(entry.getKey()));
        }
        same(true, received.propertyExists("aNull"));
    }

    public void headersComeBack() throws Exception {
        Message sent = session.createMessage();
        sent.setJMSCorrelationID("order-7");
        sent.setJMSType("invoice");
        sent.setStringProperty("JMSXGroupID", "north");
        sent.setIntProperty("JMSXGroupSeq", 3);
        session.createProducer(queue).send(sent, DeliveryMode.NON_PERSISTENT, 7, 600_000);
        Message received = next(session.createConsumer(queue));
        same(headers(sent), headers(received));
        same(List.of(DeliveryMode.NON_PERSISTENT, 7, queue), headers(received).subList(0, 3));
    }

    private static List<Object> headers(Message it) throws JMSException {
        return List.of(it.getJMSDeliveryMode(), it.getJMSPriority(), it.getJMSDestination(), it.getJMSMessageID(),
                it.getJMSTimestamp(), it.getJMSExpiration(), it.getJMSCorrelationID(), it.getJMSType(),
                it.getStringProperty("JMSXGroupID"), it.getIntProperty("JMSXGroupSeq"));
    }

    public void replyToIsAnyDestinationAndNeedsNoResponder() throws Exception {
        Destination[] all = {queue, topic, session.createTemporaryQueue(), session.createTemporaryTopic()};
        for (Destination replyTo : all) {
            Message request = session.createMessage();
            request.setJMSReplyTo(replyTo);
            same(replyTo, passed(request).getJMSReplyTo());
            session.createProducer(session.createTopic(name + "-unheard")).send(request);
        }
    }

    public void selectorsAreTypedAndStrict() throws Exception {
        MessageConsumer numbers = session.createConsumer(topic, "age > 18");
        MessageConsumer strings = session.createConsumer(topic, "age LIKE '2_'");
        sendWith(topic, "byte", "age", (byte) 21);
        sendWith(topic, "string", "age", "21");
        sendWith(topic, "float", "age", 18.5f);
        sendWith(topic, "young", "age", 3L);
        send(topic, "none");
        holds(numbers, "byte", "float");
        holds(strings, "string");
    }

    public void selectorsSeeJmsHeaders() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        producer.send(session.createTextMessage("plain"));
        for (String header : List.of("JMSType", "JMSCorrelationID", "JMSPriority", "JMSDeliveryMode", "JMSMessageID")) {
            Message message = session.createTextMessage(header);
            message.setJMSType("t");
            message.setJMSCorrelationID("c");
            producer.send(message, DeliveryMode.NON_PERSISTENT, 8, 0);
            Map<String, Object> values = Map.of("JMSType", "'t'", "JMSCorrelationID", "'c'", "JMSPriority", 8,
                    "JMSDeliveryMode", "'NON_PERSISTENT'", "JMSMessageID", "'" + message.getJMSMessageID() + "'");
            String selector = header + " = " + values.get(header) + " AND JMSTimestamp <= " + message.getJMSTimestamp();
            try (MessageConsumer consumer = session.createConsumer(queue, selector)) {
                holds(consumer, header);
            }
        }
        holds(session.createConsumer(queue, "JMSPriority = 4 AND JMSDeliveryMode = 'PERSISTENT'"), "plain");
    }

    public void aPropertyNamedTypeIsNotJmsType() throws Exception {
        MessageConsumer byHeader = session.createConsumer(topic, "JMSType = 'header'");
        MessageConsumer byProperty = session.createConsumer(topic, "type = 'property'");
        MessageConsumer untyped = session.createConsumer(topic, "JMSType IS NULL");
        Message both = session.createTextMessage("both");
        both.setJMSType("header");
        both.setStringProperty("type", "property");
        session.createProducer(topic).send(both);
        sendWith(topic, "property only", "type", "header");
        holds(byHeader, "both");
        holds(byProperty, "both");
        holds(untyped, "property only");
    }

    public void xpathSelectorsSeeTextAndBytes() throws Exception {
        Session lenient = connect("jms.validateSelector=false").createSession();
        MessageConsumer consumer = lenient.createConsumer(topic, "XPATH '/alarm[@level > 3]'");
        send(topic, "<alarm level='1'/>", "no XML", "<alarm level='5'/>");
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes("<alarm level='9'/>".getBytes());
        session.createProducer(topic).send(bytes);
        delivered(consumer, "<alarm level='5'/>", 1);
        same("<alarm level='9'/>".getBytes(), next(consumer).getBody(byte[].class));
        holds(consumer);
        fails(JMSException.class, "column", () -> lenient.createConsumer(topic, "XPATH '/alarm['"));
    }

    public void onlyADuplicateIdDropsARepeat() throws Exception {
        sendWith(queue, "first", "_AMQ_DUPL_ID", "once");
        sendWith(queue, "again", "_AMQ_DUPL_ID", "once");
        holds(session.createConsumer(queue), "first");
    }

    public void aMessageOverTheLimitIsRefusedAndTheProducerGoesOn() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        Message huge = session.createTextMessage("x".repeat(17 << 20));
        fails(JMSException.class, "limits.message_size", () -> producer.send(huge));
        producer.send(session.createTextMessage("small"));
        holds(session.createConsumer(queue), "small");
    }

    public void delayedDeliveryIsRefused() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        producer.setDeliveryDelay(1000);
        fails(JMSException.class, "delayed", () -> producer.send(session.createMessage()));
        fails(JMSException.class, "delayed", () -> sendWith(queue, "later", "AMQ_SCHEDULED_DELAY", 1000L));
    }
}
