import java.io.StringReader;
import java.util.Map;
import javax.xml.namespace.QName;
import javax.xml.transform.Source;
import javax.xml.transform.TransformerFactory;
import javax.xml.transform.dom.DOMResult;
import javax.xml.transform.stream.StreamSource;
import javax.xml.ws.BindingProvider;
import javax.xml.ws.Dispatch;
import javax.xml.ws.Service;
import javax.xml.ws.soap.SOAPBinding;
import org.apache.cxf.Bus;
import org.apache.cxf.BusFactory;
import org.apache.cxf.endpoint.Client;
import org.apache.cxf.jaxws.DispatchImpl;
import org.apache.cxf.transport.http.HTTPConduit;
import org.apache.cxf.ws.addressing.WSAddressingFeature;
import org.apache.cxf.ws.rm.RM10Constants;
import org.apache.cxf.ws.rm.RM11Constants;
import org.apache.cxf.ws.rm.RMManager;
import org.apache.cxf.ws.rm.feature.RMFeature;

/**
 * Publishes and subscribes by WS-ReliableMessaging, in each pairing of versions. Takes four URLs: of /soap, of a sink,
 * of its own decoupled endpoint, and of /soap by a lossy way.
 */
public class ReliableSender {
    static final String WSA = "http://www.w3.org/2005/08/addressing";

    public static void main(String[] arguments) throws Exception {
        // Jetty's threads would keep a failed program alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        run("default", Map.of(), arguments);
        run("rm10-wsa2005", versions(RM10Constants.NAMESPACE_URI), arguments);
        run("rm11", versions(RM11Constants.NAMESPACE_URI), arguments);
        runThroughLosses(arguments[3]);
        System.exit(0);
    }

    static Map<String, Object> versions(String rm) {
        return Map.of(RMManager.WSRM_VERSION_PROPERTY, rm, RMManager.WSRM_WSA_VERSION_PROPERTY, WSA);
    }

    static Bus reliableBus() {
        Bus bus = BusFactory.newInstance().createBus();
        BusFactory.setThreadDefaultBus(bus);
        new WSAddressingFeature().initialize(bus);
        new RMFeature().initialize(bus);
        return bus;
    }

    static void runThroughLosses(String soap) throws Exception {
        Bus bus = reliableBus();
        // Its default is 3 s.
        bus.getExtension(RMManager.class).getConfiguration().setBaseRetransmissionInterval(100L);
        publish(open("Publisher", soap + "/publish/lossy", "urn:test:count", Map.of()));
        awaitAcknowledgements("lossy", bus);
    }

    static void publish(Dispatch<Source> publisher) {
        for (int number = 1; number <= 10; number++) {
            publisher.invokeOneWay(xml("<n>" + number + "</n>"));
        }
    }

    static void awaitAcknowledgements(String name, Bus bus) throws Exception {
        while (!bus.getExtension(RMManager.class).getRetransmissionQueue().isEmpty()) {
            Thread.sleep(10);
        }
        System.out.println(name + ": all acknowledged");
    }

    static void run(String name, Map<String, Object> versions, String[] arguments) throws Exception {
        Bus bus = reliableBus();
        Dispatch<Source> publisher = open("Publisher", arguments[0] + "/publish/" + name, "urn:test:count", versions);
        publish(publisher);
        String action = "http://docs.oasis-open.org/wsn/bw-2/NotificationProducer/SubscribeRequest";
        Dispatch<Source> subscriber = open("Subscriber", arguments[0] + "/notification", action, versions);
        if (name.equals("rm11")) {
            ((HTTPConduit) client(subscriber).getConduit()).getClient().setDecoupledEndpoint(arguments[2]);
        }
        String subscribe = "<Subscribe xmlns='http://docs.oasis-open.org/wsn/b-2'><ConsumerReference><Address xmlns='"
                + WSA + "'>" + arguments[1] + "</Address></ConsumerReference><Filter><w:TopicExpression xmlns=''"
                + " xmlns:w='http://docs.oasis-open.org/wsn/b-2'"
                + " Dialect='http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple'>quiet</w:TopicExpression>"
                + "</Filter></Subscribe>";
        for (int nth = 0; nth < 2; nth++) {
            DOMResult reply = new DOMResult();
            // A plain `invoke` gives null if a decoupled reply is handled before HTTP's 202, as on a busy machine.
            Source answer = subscriber.invokeAsync(xml(subscribe)).get();
            TransformerFactory.newInstance().newTransformer().transform(answer, reply);
            System.out.println(name + ": " + reply.getNode().getFirstChild().getLocalName());
        }
        awaitAcknowledgements(name, bus);
        client(publisher).close();
        client(subscriber).close();
        bus.shutdown(true);
    }

    static Dispatch<Source> open(String name, String url, String action, Map<String, Object> versions) {
        QName port = new QName("urn:test", name);
        Service service = Service.create(port);
        service.addPort(port, SOAPBinding.SOAP11HTTP_BINDING, url);
        Dispatch<Source> dispatch = service.createDispatch(port, Source.class, Service.Mode.PAYLOAD);
        dispatch.getRequestContext().put(BindingProvider.SOAPACTION_URI_PROPERTY, action);
        dispatch.getRequestContext().putAll(versions);
        return dispatch;
    }

    static Client client(Dispatch<Source> dispatch) {
        return ((DispatchImpl<Source>) dispatch).getClient();
    }

    static Source xml(String text) {
        return new StreamSource(new StringReader(text));
    }
}
