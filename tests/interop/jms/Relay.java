import jakarta.jms.*;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Collections;
import java.util.Enumeration;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Lets another program use Qpid JMS. A line is words in Base64, and each command is answered by the word "done".
 *
 * <pre>
 * subscribe KEY TOPIC SELECTOR
 * publish TOPIC BODY [NAME TYPE VALUE]...
 * message KEY TOPIC BODY [NAME TYPE VALUE]...     what a subscription has received
 * </pre>
 */
public class Relay {
    public static void main(String[] arguments) throws Exception {
        String url = arguments[0] + "?jms.validateSelector=false&jms.forceSyncSend=true";
        try (Connection connection = new JmsConnectionFactory(url).createConnection()) {
            Session session = connection.createSession(), listening = connection.createSession();
            MessageProducer producer = session.createProducer(null);
            connection.start();
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = line.split(" ", -1);
                if (text(words[0]).equals("subscribe")) {
                    listening.createConsumer(session.createTopic(text(words[2])), text(words[3]))
                            .setMessageListener(message -> tell(words[1], message));
                } else {
                    producer.send(session.createTopic(text(words[1])), message(session, words));
                }
                System.out.println(word("done"));
            }
        }
    }

    private static Message message(Session session, String[] words) throws JMSException {
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(Base64.getDecoder().decode(words[2]));
        for (int at = 3; at < words.length; at += 3) {
            String value = text(words[at + 2]);
            message.setObjectProperty(text(words[at]), switch (text(words[at + 1])) {
                case "integer" -> (Object) Long.valueOf(value);
                case "float" -> (Object) Double.valueOf(value);
                case "boolean" -> Boolean.valueOf(value);
                default -> value;
            });
        }
        return message;
    }

    private static void tell(String key, Message message) {
        try {
            byte[] body = message instanceof TextMessage text
                    ? text.getText().getBytes(StandardCharsets.UTF_8)
                    : message.getBody(byte[].class);
            String topic = ((Topic) message.getJMSDestination()).getTopicName();
            var line = new StringBuilder(String.join(" ", word("message"), key, word(topic), word(body)));
            for (Object name : Collections.list((Enumeration<?>) message.getPropertyNames())) {
                Object value = message.getObjectProperty((String) name);
                String type = value instanceof Long || value instanceof Integer ? "integer"
                        : value instanceof Double ? "float" : value instanceof Boolean ? "boolean" : "string";
                line.append(" " + word(name.toString()) + " " + word(type) + " " + word(value.toString()));
            }
            System.out.println(line);
        } catch (JMSException failure) {
            failure.printStackTrace();
        }
    }

    private static String text(String word) {
        return new String(Base64.getDecoder().decode(word), StandardCharsets.UTF_8);
    }

    private static String word(String text) {
        return word(text.getBytes(StandardCharsets.UTF_8));
    }

    private static String word(byte[] bytes) {
        return Base64.getEncoder().encodeToString(bytes);
    }
}
