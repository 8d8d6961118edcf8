import java.net.ServerSocket;
import java.util.List;
import javax.jws.Oneway;
import javax.jws.WebMethod;
import javax.jws.WebParam;
import javax.jws.WebResult;
import javax.jws.WebService;
import javax.jws.soap.SOAPBinding;
import org.apache.cxf.BusFactory;
import org.apache.cxf.jaxws.JaxWsServerFactoryBean;
import org.apache.cxf.ws.addressing.WSAddressingFeature;
import org.apache.cxf.ws.rm.feature.RMFeature;
import org.apache.cxf.ws.rm.manager.DeliveryAssuranceType;

/** Serves by WS-ReliableMessaging at each path given, and prints what it is sent, until its input ends. */
public class ReliableSink {
    private static final String NAMESPACE = "urn:test";

    @WebService(targetNamespace = NAMESPACE)
    @SOAPBinding(parameterStyle = SOAPBinding.ParameterStyle.BARE)
    public static class Counter {
        private final String path;

        public Counter(String path) {
            this.path = path;
        }

        @Oneway
        @WebMethod(action = "urn:test/n")
        public void n(@WebParam(name = "n", targetNamespace = NAMESPACE) int number) {
            System.out.println(path + " " + number);
        }

        @WebMethod(action = "urn:test/twice")
        @WebResult(name = "doubled", targetNamespace = NAMESPACE)
        public int twice(@WebParam(name = "twice", targetNamespace = NAMESPACE) int number) {
            System.out.println(path + " " + number);
            if (number < 0) {
                throw new IllegalArgumentException("it is negative");
            }
            return 2 * number;
        }
    }

    public static void main(String[] paths) throws Exception {
        String url;
        // Jetty's engines are known to CXF by their ports, so it cannot be left to choose one.
        try (ServerSocket free = new ServerSocket(0)) {
            url = "http://127.0.0.1:" + free.getLocalPort();
        }
        DeliveryAssuranceType assurance = new DeliveryAssuranceType();
        assurance.setExactlyOnce(new DeliveryAssuranceType.ExactlyOnce());
        assurance.setInOrder(new DeliveryAssuranceType.InOrder());
        RMFeature reliability = new RMFeature();
        reliability.setDeliveryAssurance(assurance);
        for (String path : paths) {
            JaxWsServerFactoryBean factory = new JaxWsServerFactoryBean();
            factory.setBus(BusFactory.getDefaultBus());
            factory.setServiceBean(new Counter(path));
            factory.setAddress(url + "/" + path);
            factory.setFeatures(List.of(new WSAddressingFeature(), reliability));
            factory.create();
        }
        System.out.println(url);
        System.in.read();
        System.exit(0);
    }
}
