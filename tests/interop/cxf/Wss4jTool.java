import java.io.*;
import java.nio.file.*;
import java.security.*;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.*;
import javax.crypto.SecretKey;
import javax.xml.parsers.DocumentBuilderFactory;
import org.apache.wss4j.common.WSEncryptionPart;
import org.apache.wss4j.common.crypto.Merlin;
import org.apache.wss4j.common.ext.*;
import org.apache.wss4j.common.util.KeyUtils;
import org.apache.wss4j.common.util.XMLUtils;
import org.apache.wss4j.dom.*;
import org.apache.wss4j.dom.engine.*;
import org.apache.wss4j.dom.handler.RequestData;
import org.apache.wss4j.dom.message.*;
import org.apache.wss4j.dom.util.WSSecurityUtil;
import org.w3c.dom.*;

/**
 * Protects and opens envelopes with WSS4J, with the keys in the folder that it is given.
 *
 * <p>Each line of input is an envelope in base 64 and then steps such as {@code sign,client,issuer}. Each line of
 * output is the envelope after those, and what opening has found.
 */
public class Wss4jTool {
    static final Map<String, Integer> REFERENCES = Map.of(
            "token", WSConstants.BST_DIRECT_REFERENCE,
            "issuer", WSConstants.ISSUER_SERIAL,
            "ski", WSConstants.SKI_KEY_IDENTIFIER,
            "thumbprint", WSConstants.THUMBPRINT_IDENTIFIER,
            "identifier", WSConstants.X509_KEY_IDENTIFIER);
    static final Map<Integer, String> ACTIONS = Map.of(
            WSConstants.TS, "timestamp", WSConstants.UT, "user",
            WSConstants.SIGN, "signed", WSConstants.ENCR, "encrypted");
    static final Merlin crypto = new Merlin();

    public static void main(String[] arguments) throws Exception {
        WSSConfig.init();
        crypto.setKeyStore(keys(Path.of(arguments[0])));
        var parsers = DocumentBuilderFactory.newInstance();
        parsers.setNamespaceAware(true);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var words = line.split(" ");
            var envelope = new ByteArrayInputStream(Base64.getDecoder().decode(words[0]));
            var document = parsers.newDocumentBuilder().parse(envelope);
            var found = new TreeSet<String>();
            for (var step : Arrays.copyOfRange(words, 1, words.length)) {
                take(step.split(","), document, found);
            }
            var text = XMLUtils.prettyDocumentToString(document).getBytes("UTF-8");
            System.out.println(Base64.getEncoder().encodeToString(text) + " " + String.join(" ", found));
        }
    }

    static KeyStore keys(Path folder) throws Exception {
        var store = KeyStore.getInstance("JKS");
        store.load(null, null);
        for (var name : List.of("broker", "client", "curved")) {
            var file = Files.newInputStream(folder.resolve(name + ".pem"));
            var certificate = CertificateFactory.getInstance("X.509").generateCertificate(file);
            var der = Base64.getMimeDecoder().decode(Files.readString(folder.resolve(name + ".key")).split("-----")[2]);
            var factory = KeyFactory.getInstance(certificate.getPublicKey().getAlgorithm());
            var key = factory.generatePrivate(new PKCS8EncodedKeySpec(der));
            store.setKeyEntry(name, key, "key".toCharArray(), new Certificate[] {certificate});
        }
        return store;
    }

    static void take(String[] step, Document document, Set<String> found) throws Exception {
        var header = new WSSecHeader(document);
        header.insertSecurityHeader();
        switch (step[0]) {
            case "timestamp" -> new WSSecTimestamp(header).build();
            case "user" -> {
                var token = new WSSecUsernameToken(header);
                token.setUserInfo(step[1], step[2]);
                token.build();
            }
            case "sign" -> sign(header, document, step[1], REFERENCES.get(step[2]));
            case "encrypt" -> encrypt(header, document, step[1].equals("gcm"), step[2]);
            case "open" -> open(document, step, found);
            default -> throw new IllegalArgumentException(step[0]);
        }
    }

    /** Covers the Body, any Timestamp, and every header. */
    static void sign(WSSecHeader header, Document document, String signer, int reference) throws Exception {
        var signature = new WSSecSignature(header);
        signature.setUserInfo(signer, "key");
        signature.setKeyIdentifierType(reference);
        signature.setSignatureAlgorithm(signer.equals("curved") ? WSConstants.ECDSA_SHA256 : WSConstants.RSA_SHA256);
        var security = header.getSecurityHeaderElement();
        var parts = new ArrayList<Node>(List.of(WSSecurityUtil.findBodyElement(document)));
        parts.add(XMLUtils.getDirectChildElement(security, "Timestamp", WSConstants.WSU_NS));
        for (var node = security.getParentNode().getFirstChild(); node != null; node = node.getNextSibling()) {
            parts.add(node == security ? null : node);
        }
        parts.stream().filter(Objects::nonNull).forEach(node -> signature.getParts().add(part(node, "Element")));
        signature.build(crypto);
    }

    static void encrypt(WSSecHeader header, Document document, boolean isGcm, String what) throws Exception {
        var encryption = new WSSecEncrypt(header);
        encryption.setUserInfo("broker");
        encryption.setSymmetricEncAlgorithm(isGcm ? WSConstants.AES_256_GCM : WSConstants.AES_128);
        var body = WSSecurityUtil.findBodyElement(document);
        var hidden = what.equals("element") ? part(body.getFirstChild(), "Element") : part(body, "Content");
        encryption.getParts().add(hidden);
        if (what.equals("all")) {
            encryption.setKeyEncAlgo(WSConstants.KEYTRANSPORT_RSAOAEP_XENC11);
            encryption.setDigestAlgorithm(WSConstants.SHA256);
            encryption.setMGFAlgorithm(WSConstants.MGF_SHA256);
            encryption.getParts().add(new WSEncryptionPart("Signature", WSConstants.SIG_NS, "Element"));
        }
        SecretKey key = KeyUtils.getKeyGenerator(encryption.getSymmetricEncAlgorithm()).generateKey();
        encryption.build(crypto, key);
    }

    static WSEncryptionPart part(Node node, String kind) {
        return new WSEncryptionPart(node.getLocalName(), node.getNamespaceURI(), kind);
    }

    /** The step may give a password, and then an attachment in base 64. */
    static void open(Document document, String[] step, Set<String> found) throws Exception {
        var data = new RequestData();
        data.setSigVerCrypto(crypto);
        data.setDecCrypto(crypto);
        data.setCallbackHandler(callbacks -> {
            var callback = (WSPasswordCallback) callbacks[0];
            callback.setPassword(callback.getUsage() == WSPasswordCallback.USERNAME_TOKEN ? step[1] : "key");
        });
        data.setAttachmentCallbackHandler(callbacks -> {
            if (callbacks[0] instanceof AttachmentRequestCallback request) {
                var attachment = new Attachment();
                attachment.setId(request.getAttachmentId());
                attachment.setSourceStream(new ByteArrayInputStream(Base64.getDecoder().decode(step[2])));
                request.setAttachments(List.of(attachment));
            } else if (callbacks[0] instanceof AttachmentResultCallback result) {
                found.add("attached:" + new String(result.getAttachment().getSourceStream().readAllBytes()));
            }
        });
        for (var result : new WSSecurityEngine().processSecurityHeader(document, data).getResults()) {
            var action = result.get(WSSecurityEngineResult.TAG_ACTION);
            Optional.ofNullable(ACTIONS.get(action)).ifPresent(found::add);
            if (action.equals(WSConstants.SIGN)) {
                var signer = (X509Certificate) result.get(WSSecurityEngineResult.TAG_X509_CERTIFICATE);
                found.add("by:" + crypto.getX509Identifier(signer));
                for (var covered : (List<?>) result.get(WSSecurityEngineResult.TAG_DATA_REF_URIS)) {
                    found.add(((WSDataRef) covered).getName().getLocalPart());
                }
            }
        }
    }
}
