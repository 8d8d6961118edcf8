import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import javax.jws.Oneway;
import javax.jws.WebParam;
import javax.jws.WebService;
import javax.jws.soap.SOAPBinding;
import javax.xml.ws.Action;
import javax.xml.ws.soap.SOAPFaultException;
import org.apache.cxf.BusFactory;
import org.apache.cxf.catalog.OASISCatalogManager;
import org.apache.cxf.jaxws.JaxWsProxyFactoryBean;
import org.apache.cxf.jaxws.JaxWsServerFactoryBean;
import org.apache.cxf.ws.addressing.EndpointReferenceType;
import org.apache.cxf.ws.addressing.EndpointReferenceUtils;
import org.apache.cxf.ws.addressing.WSAddressingFeature;
import org.apache.cxf.ws.eventing.*;
import org.apache.cxf.ws.eventing.backend.notification.WrappedSink;
import org.apache.cxf.ws.eventing.eventsource.EventSourceEndpoint;
import org.apache.cxf.ws.eventing.manager.SubscriptionManagerEndpoint;
import org.apache.cxf.ws.eventing.shared.EventingConstants;
import org.apache.cxf.ws.eventing.shared.handlers.ReferenceParametersAddingHandler;
import org.w3c.dom.Element;

/** Goes through WS-Eventing with CXF's interfaces. Arguments: the URL of /soap/, the tidings binary, its URL. */
public class EventingSubscriber {
    private static final BlockingQueue<String> HEARD = new LinkedBlockingQueue<>();

    public static class Sink implements WrappedSink {
        public void notifyEvent(EventType event) {
            HEARD.add("event " + event.getActionURI() + " " + ((Element) event.getContent().get(0)).getTextContent());
        }
    }

    /** CXF's own EndToEndpoint expects an element that the specification does not have. */
    @WebService(targetNamespace = EventingConstants.EVENTING_2011_03_NAMESPACE)
    @SOAPBinding(parameterStyle = SOAPBinding.ParameterStyle.BARE)
    public static class End {
        @Oneway
        @Action(input = EventingConstants.ACTION_SUBSCRIPTION_END)
        public void subscriptionEnd(@WebParam(name = "SubscriptionEnd") SubscriptionEnd end) {
            HEARD.add("end " + end.getStatus());
        }
    }

    public static void main(String[] arguments) {
        try {
            play(arguments[0], arguments[1], arguments[2]);
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static void play(String soap, String tidings, String url) throws Exception {
        // Without this CXF looks for the schemas of its own classes on the web.
        OASISCatalogManager.getCatalogManager(BusFactory.getDefaultBus())
                .loadCatalog(Subscribe.class.getResource("/schemas/catalog.cat"));
        String own;
        try (var free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            own = "http://127.0.0.1:" + free.getLocalPort();
        }
        var subscribe = new Subscribe();
        subscribe.setEndTo(serve(End.class, new End(), own + "/end"));
        subscribe.setDelivery(new DeliveryType());
        var sink = serve(WrappedSink.class, new Sink(), own + "/sink");
        subscribe.getDelivery().getContent().add(new ObjectFactory().createNotifyTo(sink));
        subscribe.setFormat(new FormatType());
        subscribe.getFormat().setName(EventingConstants.DELIVERY_FORMAT_WRAPPED);
        subscribe.setExpires(expires("PT10M"));
        subscribe.setFilter(new FilterType());
        subscribe.getFilter().getContent().add("/*[local-name() = 'alarm'][level > 2]");

        var source = factory(soap + "eventing/alarms").create(EventSourceEndpoint.class);
        var reply = source.subscribeOp(subscribe);
        System.out.println("granted " + reply.getGrantedExpires().getValue());
        for (int level : new int[] {1, 5}) {
            var alarm = "<alarm><level>" + level + "</level></alarm>";
            run(alarm, tidings, "pub", "alarms", "-H", "soap-action=urn:example:Raised", "--url", url);
        }
        System.out.println(HEARD.poll(30, TimeUnit.SECONDS));

        var manager = manager(reply.getSubscriptionManager());
        var renew = new Renew();
        renew.setExpires(expires("PT1H"));
        System.out.println("renewed " + manager.renewOp(renew).getGrantedExpires().getValue());
        var left = manager.getStatusOp(new GetStatus()).getGrantedExpires().getValue();
        System.out.println("status is a " + (left.startsWith("P") ? "duration" : "time"));
        manager.unsubscribeOp(new Unsubscribe());
        try {
            manager.getStatusOp(new GetStatus());
        } catch (SOAPFaultException fault) {
            System.out.println("fault " + fault.getFault().getFaultCodeAsQName());
        }

        var address = source.subscribeOp(subscribe).getSubscriptionManager().getAddress().getValue();
        run("", tidings, "soap", "delete", address.substring(address.lastIndexOf('/') + 1), "--url", url);
        System.out.println(HEARD.poll(30, TimeUnit.SECONDS));
    }

    private static ExpirationType expires(String value) {
        var expires = new ExpirationType();
        expires.setValue(value);
        return expires;
    }

    private static JaxWsProxyFactoryBean factory(String address) {
        var factory = new JaxWsProxyFactoryBean();
        factory.setAddress(address);
        return factory;
    }

    private static SubscriptionManagerEndpoint manager(EndpointReferenceType reference) {
        var factory = factory(reference.getAddress().getValue());
        factory.getHandlers().add(new ReferenceParametersAddingHandler(reference.getReferenceParameters()));
        return factory.create(SubscriptionManagerEndpoint.class);
    }

    private static <T> EndpointReferenceType serve(Class<T> contract, T service, String address) {
        var factory = new JaxWsServerFactoryBean();
        factory.setServiceClass(contract);
        factory.setServiceBean(service);
        factory.setAddress(address);
        factory.getFeatures().add(new WSAddressingFeature());
        factory.create();
        return EndpointReferenceUtils.getEndpointReference(address);
    }

    private static void run(String input, String... command) throws Exception {
        var process = new ProcessBuilder(command).redirectErrorStream(true).start();
        try (var stdin = process.getOutputStream()) {
            stdin.write(input.getBytes());
        }
        var output = new String(process.getInputStream().readAllBytes());
        if (process.waitFor() != 0) {
            throw new IllegalStateException(output);
        }
    }
}
