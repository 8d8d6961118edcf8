"""WS-Security on replies and on what is posted, and both ways with WSS4J."""

# ruff: noqa: F811
import base64
import email
import subprocess

import pytest
from lxml import etree
from soap_java import cxf  # noqa: F401
from soap_rig import HTTP, SOAP11, Message, Sink, addressed, envelope, post, reference, replay, soap_url
from soap_security import ORDER, Encrypted, Thorough, configured, keys, openssl, refusal, secured, signer  # noqa: F401
from zeep.wsse.signature import verify_envelope

WSE = "http://www.w3.org/2011/03/ws-evt"
CANONICAL = etree.canonicalize(ORDER)


def subscription(sink, path="/in"):
    delivery = reference("e:NotifyTo", sink.url + path)
    return f'<e:Subscribe xmlns:e="{WSE}"><e:Delivery>{delivery}</e:Delivery></e:Subscribe>'


@pytest.fixture
def wss4j(cxf, keys):
    """A function that takes an envelope through some steps, and returns it and what opening it has found."""

    def take(text, *steps):
        print(base64.b64encode(text.encode()).decode(), *steps, file=java.stdin, flush=True)
        text, *found = java.stdout.readline().split()
        return base64.b64decode(text).decode(), set(found)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(cxf.command("Wss4jTool", keys), **pipes) as java:
        yield take


def test_wss4j_both_ways(start_secure, keys, tmp_path, wss4j):
    (tmp_path / "password").write_text("sesame\n")
    with Sink() as sink:
        settings = f"""
            rsa_decryption = true
            known_certificates = ["{keys}/client.pem"]
            passwords = "{tmp_path}/passwords"
            [[soap.peers]]
            url = "{sink.url}/in"
            sign = true
            encrypt = true
            certificate = "{keys}/client.pem"
            username = "tidings"
            password_file = "{tmp_path}/password"
            password_digest = true
        """
        (tmp_path / "passwords").touch()
        broker = start_secure(HTTP, flags=configured(tmp_path, keys, settings))
        sink.allowed_by(broker)
        token = broker.token("shop", "orders", "--publish", "--subscribe")
        (tmp_path / "passwords").write_text(f"shop:{token}")
        for name in ("client", "curved"):
            broker.run("token", "new", "shop", "--certificate", keys / f"{name}.pem")

        url = soap_url(broker, "publish/orders")
        ways = [[f"sign,client,{it}"] for it in ("token", "issuer", "ski", "thumbprint", "identifier")]
        ways += [["sign,curved,token"], [f"user,shop,{token}"], [f"user,shop,{token}", "encrypt,cbc,element"]]
        ways += [["sign,client,token", f"encrypt,{it}"] for it in ("gcm,content", "cbc,element", "gcm,all")]
        ways += [[f"encrypt,{it}", "sign,client,token"] for it in ("cbc,content", "gcm,element")]
        for steps in ways:
            text, _ = wss4j(envelope(ORDER, addressed("urn:ship", url), SOAP11), "timestamp", *steps)
            post(url, text).ok()
            assert refusal(post(url, text)) in ("InvalidSecurity", "FailedCheck")
        assert [etree.canonicalize(it["body"]) for it in replay(broker, "orders")] == [CANONICAL] * len(ways)
        assert refusal(post(url, wss4j(envelope(ORDER), "sign,curved,issuer")[0])) == "SecurityTokenUnavailable"

        url = soap_url(broker, "eventing/orders")
        request = envelope(subscription(sink), addressed(f"{WSE}/Subscribe", url))
        reply = post(url, wss4j(request, "timestamp", "sign,client,token", "encrypt,gcm,content")[0]).ok()
        assert not reply.all("SubscribeResponse")
        text, found = wss4j(etree.tostring(reply.root).decode(), "open")
        protected = {"timestamp", "signed", "by:broker", "encrypted", "Body", "Timestamp", "Action", "MessageID", "To"}
        assert found == protected | {"RelatesTo"} and "SubscribeResponse" in text

        (tmp_path / "note").write_text("fragile")
        broker.run("pub", "orders", stdin=ORDER.encode())
        text, found = wss4j(sink.next().body.decode(), "open,sesame")
        assert found >= protected | {"user", "UsernameToken"}
        assert etree.canonicalize(Message.of(text.encode()).payload) == CANONICAL

        broker.run("pub", "orders", "--attach", tmp_path / "note", stdin=ORDER.encode())
        sent = sink.next()
        assert b"fragile" not in sent.body and b"total" not in sent.body
        parts = email.message_from_bytes(f"Content-Type: {sent.headers['content-type']}\r\n\r\n".encode() + sent.body)
        root, note = (part.get_payload(decode=True) for part in parts.get_payload())
        assert "attached:fragile" in wss4j(root.decode(), f"open,sesame,{base64.b64encode(note).decode()}")[1]


@pytest.mark.parametrize("name", ["broker", "curved"])
def test_xmlsec_verifies_replies_faults_and_each_attempt(start_broker, keys, tmp_path, name):
    # The older forms of a key.
    openssl(tmp_path, f"pkey -in {keys / name}.key -traditional -out {name}.key")
    certificate = tmp_path / f"{name}.pem"
    certificate.write_bytes((keys / f"{name}.pem").read_bytes())
    with Sink() as sink:
        (tmp_path / "password").write_text("<sesame>\n")
        login = f'username = "tidings"\npassword_file = "{tmp_path}/password"'
        peers = f'[[soap.peers]]\nurl = "{sink.url}/signed"\nsign = true\n{login}'
        broker = start_broker(HTTP, flags=configured(tmp_path, tmp_path, peers, name))
        sink.allowed_by(broker)
        url = soap_url(broker, "eventing/signed")
        request = {"body": subscription(sink, "/signed"), "headers": addressed(f"{WSE}/Subscribe", url)}
        reply = post(url, secured(signer(keys), **request)).ok()
        verify_envelope(reply.root, certificate)
        assert reply.text("RelatesTo") in request["headers"]
        fault = post(url, secured(signer(keys)))
        assert fault.codes
        verify_envelope(fault.root, certificate)

        statuses = iter([503])
        sink.answer = lambda _: next(statuses, 202)
        # What cannot be signed does not hold up what follows.
        broker.run("pub", "signed", stdin=f'<a xmlns="urn:{"x" * 3000}"/>'.encode())
        broker.run("pub", "signed", stdin=ORDER.encode())
        attempts = [sink.message(), sink.message()]
        for attempt in attempts:
            verify_envelope(attempt.root, certificate, [attempt.all("To")[0].tag, attempt.all("Timestamp")[0].tag])
            assert (attempt.text("Username"), attempt.text("Password")) == ("tidings", "<sesame>")
            assert attempt.all("Password")[0].get("Type").endswith("#PasswordText")
        assert attempts[0].text("MessageID") == attempts[1].text("MessageID")
        assert attempts[0].text("SignatureValue") != attempts[1].text("SignatureValue")

        request["headers"] = addressed(f"{WSE}/Subscribe", url) + reference("wsa:ReplyTo", f"{sink.url}/replies")
        post(url, secured(Thorough(keys), **request)).ok()
        verify_envelope(sink.message().root, certificate)

        url = soap_url(broker, "eventing/signed-not")
        request = {"body": subscription(sink, "/signed-not"), "headers": addressed(f"{WSE}/Subscribe", url)}
        assert [etree.QName(it).localname for it in post(url, secured(**request)).all("Security")[0]] == ["Timestamp"]
        broker.run("pub", "signed-not", stdin=ORDER.encode())
        assert not sink.message().all("Security")


def test_a_proxy_opens_the_answers_of_its_service(start_broker, keys, tmp_path):
    with Sink() as service:
        peers = f"""
            rsa_decryption = true
            [[soap.peers]]
            url = "{service.url}"
            certificate = "{keys}/client.pem"
            signed_answers = true
        """
        broker = start_broker(HTTP, flags=configured(tmp_path, keys, peers))
        service.allowed_by(broker)
        broker.run("soap", "proxy", "create", "shop", "--to", service.url)

        def ask(answer):
            service.answer = lambda _: (200, {"content-type": "application/soap+xml"}, answer.encode())
            return post(soap_url(broker, "proxy/shop"), envelope("<ask/>"))

        reply = ask(secured(signer(keys), Encrypted(keys / "broker.pem"))).ok()
        assert etree.canonicalize(reply.payload) == CANONICAL and not reply.all("Security")
        assert "not signed" in ask(envelope(ORDER)).reason
        assert "another certificate" in ask(secured(signer(keys, "curved"))).reason
        assert "altered" in ask(secured(signer(keys)).replace(">100<", ">999<")).reason
