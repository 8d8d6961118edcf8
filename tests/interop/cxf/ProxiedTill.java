import java.net.InetAddress;
import java.net.ServerSocket;
import javax.jws.Oneway;
import javax.jws.WebMethod;
import javax.jws.WebParam;
import javax.jws.WebResult;
import javax.jws.WebService;
import javax.xml.ws.soap.SOAPFaultException;
import org.apache.cxf.BusFactory;
import org.apache.cxf.endpoint.AbstractEndpointFactory;
import org.apache.cxf.jaxws.JaxWsProxyFactoryBean;
import org.apache.cxf.jaxws.JaxWsServerFactoryBean;
import org.apache.cxf.ws.addressing.WSAddressingFeature;
import org.apache.cxf.ws.rm.RM10Constants;
import org.apache.cxf.ws.rm.RM11Constants;
import org.apache.cxf.ws.rm.feature.RMFeature;
import org.apache.cxf.ws.rm.manager.RM10AddressingNamespaceType;

/**
 * A till with WS-ReliableMessaging, on either side of a proxy.
 *
 * <p>`call URL VERSION...` uses one in each version. `serve VERSION...` prints the URL of one for each, and then what
 * they are asked, until its input ends.
 */
public class ProxiedTill {
    @WebService(name = "Till", targetNamespace = "urn:till")
    public interface Till {
        @WebMethod(action = "urn:till/add")
        @WebResult(name = "total")
        int add(@WebParam(name = "amount") int amount);

        @Oneway
        @WebMethod(action = "urn:till/note")
        void note(@WebParam(name = "text") String text);
    }

    public static class Drawer implements Till {
        private int total;

        public synchronized int add(int amount) {
            if (amount < 0) {
                throw new IllegalArgumentException("no refunds");
            }
            return total += amount;
        }

        public void note(String text) {
            System.out.println("noted " + text);
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("call")) {
            for (int nth = 2; nth < arguments.length; nth++) {
                call(arguments[1], arguments[nth]);
            }
        } else {
            for (int nth = 1; nth < arguments.length; nth++) {
                serve(arguments[nth]);
            }
            System.in.readAllBytes();
        }
        System.exit(0);
    }

    static void call(String url, String version) {
        Till till = (Till) reliable(new JaxWsProxyFactoryBean(), url, version).create(Till.class);
        till.note(version);
        System.out.println(version + " " + till.add(1));
        try {
            till.add(-1);
        } catch (SOAPFaultException fault) {
            System.out.println(version + " " + fault.getMessage());
        }
        System.out.println(version + " " + till.add(10));
    }

    static void serve(String version) throws Exception {
        String url;
        // CXF does not tell which port it has been given for 0.
        try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            url = "http://127.0.0.1:" + free.getLocalPort() + "/till";
        }
        JaxWsServerFactoryBean factory = reliable(new JaxWsServerFactoryBean(), url, version);
        factory.setServiceClass(Till.class);
        factory.setServiceBean(new Drawer());
        factory.create();
        System.out.println(url);
    }

    static JaxWsProxyFactoryBean reliable(JaxWsProxyFactoryBean factory, String url, String version) {
        reliable(factory.getClientFactoryBean(), url, version);
        factory.setBus(factory.getClientFactoryBean().getBus());
        factory.getFeatures().addAll(factory.getClientFactoryBean().getFeatures());
        return factory;
    }

    static <Factory extends AbstractEndpointFactory> Factory reliable(Factory factory, String url, String version) {
        RM10AddressingNamespaceType addressing = new RM10AddressingNamespaceType();
        addressing.setUri(
                version.endsWith("2004")
                        ? "http://schemas.xmlsoap.org/ws/2004/08/addressing"
                        : "http://www.w3.org/2005/08/addressing");
        RMFeature messaging = new RMFeature();
        messaging.setRMNamespace(version.equals("wsrm-1.1") ? RM11Constants.NAMESPACE_URI : RM10Constants.NAMESPACE_URI);
        messaging.setRM10AddressingNamespace(addressing);
        factory.setBus(BusFactory.newInstance().createBus());
        factory.setAddress(url);
        factory.getFeatures().add(new WSAddressingFeature());
        factory.getFeatures().add(messaging);
        return factory;
    }
}
