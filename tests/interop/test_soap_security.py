"""WS-Security on requests, against zeep and xmlsec."""

# ruff: noqa: F811
import base64
import copy
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import xmlsec
import zeep
from lxml import etree
from manual import run_page
from soap_rig import HTTP, SOAP11, addressed, broker, post, reference, replay, sink, soap_url  # noqa: F401
from soap_security import ORDER, WSU, Encrypted, Thorough, configured, keys, openssl, refusal, secured, signer  # noqa: F401
from soap_sequences import WSR, replies
from zeep.wsse.signature import Signature
from zeep.wsse.username import UsernameToken

RM = "http://docs.oasis-open.org/ws-rx/wsrm/200702"
WSE = "http://www.w3.org/2011/03/ws-evt"
WSNT = "http://docs.oasis-open.org/wsn/b-2"
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


def bodies(broker, pattern="orders"):
    return [message["body"] for message in replay(broker, pattern)]


def edited(text, edit):
    root = etree.fromstring(text)
    edit(root)
    return etree.tostring(root, encoding="unicode")


def test_what_is_published_is_what_was_signed(broker, keys):
    url = soap_url(broker, "publish/orders")
    for wsse in (signer(keys), signer(keys, kind=Signature), signer(keys, "curved"), Thorough(keys)):
        post(url, secured(wsse)).ok()
    post(url, secured(signer(keys), stamp=None, soap=SOAP11)).ok()
    # Neither a comment nor a declaration that no name uses breaks a signature.
    post(url, secured(signer(keys)).replace("<total>1", '<total xmlns:x="urn:added">1<!-- -->')).ok()
    assert bodies(broker) == [ORDER] * 6

    typed = {"body": '<a kind="k:x">é\r&#13;</a>', "prefixes": {"k": "urn:kinds"}}
    post(soap_url(broker, "publish/typed"), secured(signer(keys), **typed).replace("urn:kinds", "urn:other")).ok()
    listed = secured(Thorough(keys, ["k"]), **typed)
    assert refusal(post(url, listed.replace("urn:kinds", "urn:other"))) == "FailedCheck"
    post(soap_url(broker, "publish/typed"), listed).ok()
    assert bodies(broker, "typed") == ['<a kind="k:x">é\n&#xD;</a>', '<a xmlns:k="urn:kinds" kind="k:x">é\n&#xD;</a>']


def test_altered_and_wrapped_messages_are_refused(broker, keys):
    url, good = soap_url(broker, "publish/orders"), secured(signer(keys))

    def wrap(place, keeps_id):
        def edit(root):
            body = root.find("{*}Body")
            root.append(forged := copy.deepcopy(body))
            forged.find(".//{*}total").text = "999"
            if not keeps_id:
                del forged.attrib[f"{{{WSU}}}Id"]
            (forged if place == "forged" else root.find(f".//{{*}}{place}")).append(body)

        return edited(good, edit)

    for place in ("Header", "Security", "Signature", "forged"):
        assert {refusal(post(url, wrap(place, keeps_id))) for keeps_id in (True, False)} == {"FailedCheck"}

    other = "".join((keys / "broker.pem").read_text().splitlines()[1:-1])
    for fault, text in [
        ("FailedCheck", good.replace(">100<", ">999<")),
        ("FailedCheck", good.replace("urn:shop", "urn:other")),
        ("FailedCheck", re.sub(r"Expires>2", "Expires>3", good)),
        ("FailedCheck", edited(good, lambda it: setattr(it.find(".//{*}BinarySecurityToken"), "text", other))),
        ("FailedCheck", edited(good, lambda it: it.find("{*}Header").append(it.find(".//{*}Timestamp")))),
        ("InvalidSecurity", edited(good, lambda it: it[0].append(copy.deepcopy(it.find(".//{*}Security"))))),
        (
            "InvalidSecurityToken",
            edited(good, lambda it: setattr(it.find(".//{*}BinarySecurityToken"), "text", "AA==")),
        ),
        ("UnsupportedAlgorithm", good.replace("#rsa-sha1", "#hmac-sha1")),
    ]:
        assert refusal(post(url, text)) == fault, text
    post(url, good).ok()
    assert bodies(broker) == [ORDER]


def test_a_signature_must_cover_the_body_by_its_id_and_exclusive_c14n_alone(broker, keys):
    class Odd:
        def __init__(self, uri, *transforms):
            self.uri, self.transforms = uri, transforms

        def apply(self, root, _):
            context = xmlsec.SignatureContext()
            context.key = xmlsec.Key.from_file(keys / "client.key", xmlsec.KeyFormat.PEM)
            context.key.load_cert_from_file(keys / "client.pem", xmlsec.KeyFormat.PEM)
            node = xmlsec.template.create(root, xmlsec.Transform.EXCL_C14N, xmlsec.Transform.RSA_SHA256)
            root.find(".//{*}Security").append(node)
            xmlsec.template.add_x509_data(xmlsec.template.ensure_key_info(node))
            for name in ("Body", "Timestamp", "order"):
                root.find(f".//{{*}}{name}").set("Id", name)
                context.register_id(root.find(f".//{{*}}{name}"), "Id")
            covered = xmlsec.template.add_reference(node, xmlsec.Transform.SHA256, uri=self.uri)
            for transform in self.transforms:
                xmlsec.template.add_transform(covered, transform)
            context.sign(node)

    url, kinds = soap_url(broker, "publish/orders"), xmlsec.Transform
    for fault, wsse in [
        ("FailedCheck", Odd("#Timestamp", kinds.EXCL_C14N)),
        ("FailedCheck", Odd("#order", kinds.EXCL_C14N)),
        ("InvalidSecurity", Odd("", kinds.ENVELOPED, kinds.EXCL_C14N)),
        ("UnsupportedAlgorithm", Odd("#Body", kinds.C14N)),
        ("UnsupportedAlgorithm", Odd("#Body", kinds.EXCL_C14N, kinds.C14N)),
    ]:
        assert refusal(post(url, secured(wsse))) == fault
    post(url, secured(Odd("#Body", kinds.EXCL_C14N))).ok()


def test_what_is_not_signed_changes_nothing(broker, keys):
    url = soap_url(broker, "publish/orders")
    headers = addressed("urn:ship", url, "urn:same")
    for wsse in (signer(keys), signer(keys), Thorough(keys), Thorough(keys)):
        post(url, secured(wsse, headers=headers)).ok()
    # Only a signed id makes a repeat, and only a signed action is kept.
    assert ["urn:ship" in json.dumps(message) for message in replay(broker, "orders")] == [False, False, True]

    sequence = f'<r:Sequence xmlns:r="{RM}"><r:Identifier>urn:s</r:Identifier></r:Sequence>'
    for header in (reference("wsa:ReplyTo", url), sequence, '<h s:mustUnderstand="true"/>'):
        answer = post(url, secured(signer(keys), headers=headers + header))
        assert refusal(answer) == "InvalidSecurity" and "must be signed" in answer.reason

    signed = secured(Thorough(keys), headers=addressed("urn:ship", url))
    assert "another endpoint" in post(soap_url(broker, "publish/refunds"), signed).reason
    hidden = edited(signed, lambda it: it.find(".//{*}Security").append(it.find(".//{*}To")))
    assert refusal(post(soap_url(broker, "publish/refunds"), hidden)) == "FailedCheck"
    parts = f"--b\r\nContent-Type: application/soap+xml\r\n\r\n{signed}\r\n--b\r\nContent-ID: <x>\r\n\r\nx\r\n--b--"
    assert "attachments" in post(url, parts, headers={"content-type": "multipart/related; boundary=b"}).reason
    assert len(bodies(broker, "**")) == 3


def test_expired_messages_and_replays_are_refused_also_after_a_restart(broker, keys, restart):
    url = soap_url(broker, "publish/orders")
    for stamp in [(-20, -10), (-400, 60), (120, 180)]:
        for wsse in ([], [signer(keys)]):
            assert refusal(post(url, secured(*wsse, stamp=stamp))) == "MessageExpired"
    messages = [secured(signer(keys)), secured(signer(keys), stamp=None)]
    for text in messages:
        post(url, text).ok()
        assert "replay" in post(url, text.replace("<s:Header>", "<s:Header><new/>")).reason
    broker = restart(broker)
    assert [refusal(post(url, text)) for text in messages] == ["InvalidSecurity"] * 2
    assert bodies(broker) == [ORDER] * 2


def test_another_encoding_of_a_signature_is_a_replay_too(broker, keys):
    url, text = soap_url(broker, "publish/orders"), secured(signer(keys, "curved"))
    post(url, text).ok()
    written = etree.fromstring(text).findtext(".//{*}SignatureValue")
    value = base64.b64decode(written)
    mirrored = value[:32] + (P256_ORDER - int.from_bytes(value[32:], "big")).to_bytes(32, "big")
    for other in (base64.b64encode(mirrored).decode(), " ".join(written)):
        assert "replay" in post(url, text.replace(written, other)).reason


def test_rsa_pss(broker, keys, tmp_path):
    root = etree.fromstring(secured(signer(keys)))
    root.find(".//{*}SignatureMethod").set("Algorithm", "http://www.w3.org/2007/05/xmldsig-more#sha256-rsa-MGF1")
    (tmp_path / "info").write_bytes(etree.tostring(root.find(".//{*}SignedInfo"), method="c14n", exclusive=True))
    url = soap_url(broker, "publish/orders")
    assert refusal(post(url, etree.tostring(root).decode())) == "FailedCheck"
    pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:32"
    openssl(tmp_path, f"dgst -sha256 -sign {keys}/client.key {pss} -out value info")
    root.find(".//{*}SignatureValue").text = base64.b64encode((tmp_path / "value").read_bytes())
    post(url, etree.tostring(root).decode()).ok()


def test_a_prefix_in_a_filter_or_a_topic_must_be_signed(broker, keys, sink):
    delivery = f"<e:Delivery>{reference('e:NotifyTo', sink.url)}</e:Delivery>"
    consumer = reference("n:ConsumerReference", sink.url)
    by_xpath = f'<e:Subscribe>{delivery}<e:Filter xmlns:p="urn:shop">/p:order</e:Filter></e:Subscribe>'
    # Without its own declaration the filter would take this one.
    shadowed = by_xpath.replace("<e:Subscribe>", '<e:Subscribe xmlns:p="urn:other" p:used="">')
    topic = '<n:TopicExpression xmlns:tns1="urn:shop">tns1:orders</n:TopicExpression>'
    by_topic = f"<n:Subscribe>{consumer}<n:Filter>{topic}</n:Filter></n:Subscribe>"
    for path, action, body, prefix in [
        ("eventing/orders", f"{WSE}/Subscribe", by_xpath, "p"),
        ("eventing/orders", f"{WSE}/Subscribe", shadowed, "p"),
        ("notification", "http://docs.oasis-open.org/wsn/bw-2/NotificationProducer/SubscribeRequest", by_topic, "tns1"),
    ]:
        url = soap_url(broker, path)
        request = {"body": body, "headers": addressed(action, url), "prefixes": {"e": WSE, "n": WSNT}}
        answer = post(url, secured(signer(keys), **request))
        assert refusal(answer) == "InvalidSecurity" and f"`{prefix}`" in answer.reason
        post(url, secured(Thorough(keys, [prefix]), **request)).ok()
    broker.run("pub", "orders", stdin=ORDER.encode())
    assert [sink.message().text("total") for _ in range(3)] == ["100"] * 3


def test_of_copies_that_reach_all_brokers_at_once_one_is_taken(start_cloud, keys):
    cloud = start_cloud(HTTP)
    urls = [soap_url(broker, "publish/orders") for broker in cloud] * 2
    post(urls[0], secured(signer(keys))).ok()
    with ThreadPoolExecutor(len(urls)) as pool:
        for text in [secured(signer(keys)) for _ in range(5)]:
            answers = list(pool.map(post, urls, [text] * len(urls)))
            assert [refusal(answer) for answer in answers if answer.status != 202] == ["InvalidSecurity"] * 5
    assert len(bodies(cloud[0])) == 6


def test_when_no_more_can_be_remembered_no_more_is_taken(start_secure, keys):
    broker = start_secure(HTTP, flags=["--set", "storage.notes_per_identity=2KiB"])
    url, auth = soap_url(broker, "publish/orders"), ("shop", broker.token("shop", "orders", "--publish"))
    messages = [secured(signer(keys, "curved")) for _ in range(12)]
    taken = [text for text in messages if post(url, text, auth=auth).status == 202]
    assert 0 < len(taken) < len(messages)
    assert all("replay" in post(url, text, auth=auth).reason for text in taken)
    assert len(bodies(broker)) == len(taken)


def test_a_retransmission_is_acknowledged_and_published_once(broker, keys):
    url, rm = soap_url(broker, "publish/orders"), {"prefixes": {"r": RM}}
    create = f"<r:CreateSequence>{reference('r:AcksTo', 'http://www.w3.org/2005/08/addressing/anonymous')}</r:CreateSequence>"
    created = post(url, secured(Thorough(keys), body=create, headers=addressed(f"{RM}/CreateSequence", url), **rm))
    identifier = f"<r:Identifier>{created.ok().text('Identifier')}</r:Identifier>"
    sequence = f"<r:Sequence>{identifier}<r:MessageNumber>1</r:MessageNumber></r:Sequence>"
    text = secured(Thorough(keys), headers=f"<wsa:Action>urn:ship</wsa:Action>{sequence}", **rm)
    for _ in range(2):
        assert [it.get("Upper") for it in post(url, text).ok().all("AcknowledgementRange")] == ["1"]
    assert "replay" in post(soap_url(broker, "publish/refunds"), text).reason
    assert bodies(broker, "**") == [ORDER]


def test_so_is_one_by_ws_reliability_if_duplicates_are_eliminated(broker, keys):
    url = soap_url(broker, "publish/orders")

    def numbered(number, demands):
        request = f"""<r:Request><r:MessageId groupId="mid://g"><r:SequenceNum number="{number}"/></r:MessageId>
            <r:ExpiryTime>2100-01-01T00:00:00Z</r:ExpiryTime><r:ReplyPattern><r:Value>Response</r:Value></r:ReplyPattern>
            <r:AckRequested/>{demands}</r:Request>"""
        return secured(Thorough(keys), headers=request, prefixes={"r": WSR})

    text = numbered(0, "<r:DuplicateElimination/>")
    assert [replies(post(url, text)) for _ in range(2)] == [[(0, 0, None)]] * 2
    post(url, text := numbered(1, "")).ok()
    assert "replay" in post(url, text).reason
    assert bodies(broker) == [ORDER] * 2


def test_username_tokens_are_the_tokens_of_the_kmc(start_secure, tmp_path):
    (passwords := tmp_path / "passwords").write_text("# none yet\n")
    broker = start_secure(HTTP, flags=["--set", f"soap.passwords={passwords}"])
    url, token = soap_url(broker, "publish/orders"), broker.token("shop", "orders", "--publish")

    def send(name="shop", password=token, **options):
        return post(url, secured(UsernameToken(name, password, **options), stamp=None))

    send().ok()
    assert refusal(send(use_digest=True)) == "FailedAuthentication"
    passwords.write_text(f"shop:old\r\nshop:{token}\r\n", encoding="utf-16")
    send(use_digest=True, nonce="once").ok()
    assert refusal(send(use_digest=True, nonce="once")) == "InvalidSecurity"
    # The digest is the same wherever the nonce ends and the time begins.
    text = secured(UsernameToken("shop", token, use_digest=True, nonce="moved"), stamp=None)
    created = etree.fromstring(text).findtext(".//{*}Created")
    for cut in range(1, len(created) + 1):
        nonce = base64.b64encode(f"moved{created[:cut]}".encode()).decode()
        assert refusal(post(url, text.replace("bW92ZWQ=", nonce).replace(created, created[cut:])))
    assert refusal(send(use_digest=True, created=datetime.now(UTC) - timedelta(hours=1))) == "MessageExpired"
    for answer in (send(password="wrong"), send(password="wrong", use_digest=True), send(name="admin")):
        assert refusal(answer) == "FailedAuthentication"
        assert token not in answer.reason
    assert post(soap_url(broker, "publish/refunds"), secured(UsernameToken("shop", token))).codes

    broker.run("token", "revoke", str(json.loads(broker.run("token", "list", "--json"))["id"]))
    assert [refusal(send(use_digest=it)) for it in (False, True)] == ["FailedAuthentication"] * 2
    assert bodies(broker, "**") == [ORDER] * 2


def test_without_a_kmc_any_password_is_taken_but_no_old_token(broker):
    for use_digest in (False, True):
        client = zeep.Client(
            soap_url(broker, "publish/orders?wsdl"), wsse=UsernameToken("a", "b", use_digest=use_digest)
        )
        client.service.Publish([etree.fromstring(ORDER)])
    url = soap_url(broker, "publish/orders")
    text = secured(UsernameToken("a", "b", use_digest=True, nonce="once"), stamp=None)
    post(url, text).ok()
    assert "replay" in post(url, text.replace("b25jZQ==", "b25j\n<!-- -->ZQ==")).reason
    old = UsernameToken("a", "b", use_digest=True, created=datetime.now(UTC) - timedelta(hours=1))
    assert refusal(post(url, secured(old, stamp=None))) == "MessageExpired"
    assert len(bodies(broker)) == 3


def test_a_registered_certificate_logs_in_until_it_is_revoked(start_secure, keys, tmp_path):
    broker = start_secure(HTTP)
    url, token = soap_url(broker, "publish/orders"), broker.token("shop", "orders", "--publish")
    assert refusal(post(url, secured(signer(keys)))) == "FailedAuthentication"
    post(url, secured(signer(keys)), auth=("shop", token)).ok()

    pem, file = (keys / "client.pem").read_text(), tmp_path / "saved"
    der = base64.b64decode("".join(pem.splitlines()[1:-1]))
    for saved in (der, f"subject=client\n\n{pem}".replace("\n", "\r\n").encode("utf-16"), pem.encode("utf-8-sig")):
        file.write_bytes(saved)
        made = json.loads(broker.run("token", "new", "shop", "--certificate", file, "--json"))
        assert list(made) == ["id"]
        post(url, secured(signer(keys))).ok()
        assert "Timestamp" in post(url, secured(signer(keys), stamp=None)).reason
        assert refusal(post(url, secured(UsernameToken("shop", pem)))) == "FailedAuthentication"
        broker.run("token", "revoke", str(made["id"]))
        assert refusal(post(url, secured(signer(keys)))) == "FailedAuthentication"
    assert len(bodies(broker)) == 4
    with pytest.raises(AssertionError, match="not an X.509 certificate"):
        broker.run("token", "new", "shop", "--certificate", keys / "client.key")


def test_a_certificate_that_has_expired_is_refused(broker, keys, tmp_path):
    (tmp_path / "index").touch()
    authority = (
        "[ca]\ndefault_ca=a\n[a]\ndatabase=index\nrand_serial=yes\ndefault_md=sha256\npolicy=p\n[p]\nCN=supplied"
    )
    (tmp_path / "ca.conf").write_text(authority)
    openssl(tmp_path, f"req -new -key {keys}/client.key -subj /CN=old -out old.csr")
    dates = "-startdate 20200101000000Z -enddate 20210101000000Z"
    openssl(
        tmp_path,
        f"ca -batch -config ca.conf -selfsign -keyfile {keys}/client.key -in old.csr -outdir . {dates} -out old.pem",
    )
    old = Signature(keys / "client.key", tmp_path / "old.pem")
    assert refusal(post(soap_url(broker, "publish/orders"), secured(old))) == "InvalidSecurityToken"


def test_every_failure_to_decrypt_has_one_fault(start_secure, keys, tmp_path):
    broker = start_secure(HTTP, flags=configured(tmp_path, keys, "rsa_decryption = true"))
    url, auth = soap_url(broker, "publish/orders"), ("shop", broker.token("shop", "orders", "--publish"))
    for_broker = Encrypted(keys / "broker.pem")
    for steps in ([for_broker], [for_broker, signer(keys)], [signer(keys), for_broker]):
        post(url, secured(*steps), auth=auth).ok()
    assert bodies(broker) == [ORDER] * 3

    def flipped(text, which, at):
        def edit(root):
            value = root.findall(".//{*}CipherValue")[which]
            changed = bytearray(base64.b64decode(value.text))
            changed[at] ^= 0x40
            value.text = base64.b64encode(changed)

        return edited(text, edit)

    text = secured(for_broker)
    # The key, the XML, the padding, a signed plaintext, and the recipient.
    wrong = [flipped(text, 0, 9), flipped(text, 1, 0), flipped(text, 1, -17)]
    wrong += [flipped(secured(signer(keys), for_broker), 1, 14), secured(Encrypted(keys / "client.pem"))]
    answers = [post(url, it, auth=auth) for it in wrong]
    # Nor does a stranger learn that a plaintext was well-formed.
    answers += [post(url, text), post(url, secured(for_broker, headers='<h s:mustUnderstand="1"/>'))]
    # Or that it has signed the right guess at one, which no cipher prevents.
    by_gcm = Encrypted(keys / "broker.pem", xmlsec.Transform.AES128_GCM)
    post(url, secured(signer(keys), by_gcm), auth=auth).ok()
    answers.append(post(url, secured(signer(keys), by_gcm)))
    # A plaintext stays within the element that it came in.
    data = for_broker.piece(b"</wsse:Security><wsse:Security s:role='urn:other'>")
    answers.append(post(url, edited(secured(), lambda it: it.find(".//{*}Security").append(data)), auth=auth))
    assert refusal(answers[0]) == "FailedCheck"
    assert len({etree.tostring(answer.root) for answer in answers}) == 1


def test_decryption_is_off_unless_it_is_asked_for(start_broker, keys, tmp_path):
    broker = start_broker(HTTP, flags=configured(tmp_path, keys))
    assert "soap.rsa_decryption" in post(soap_url(broker, "publish/a"), secured(Encrypted(keys / "broker.pem"))).reason


def test_wrong_settings_are_named(binary, keys, tmp_path):
    for name, more, complaint in [
        ("curved", "rsa_decryption = true", "needs an RSA key"),
        ("broker", f'known_certificates = ["{keys}/client.key"]', "not an X.509 certificate"),
        ("broker", '[[soap.peers]]\nurl = "http://127.0.0.1"\nencrypt = true', "`encrypt` needs a `certificate`"),
        ("missing", "", "soap.certificate: .*missing.pem"),
    ]:
        command = [
            binary,
            "serve",
            "--data",
            tmp_path / "data",
            "--listen",
            HTTP,
            *configured(tmp_path, keys, more, name),
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
        assert done.returncode != 0 and re.search(complaint, done.stderr), done.stderr


def test_the_manual(start_secure, tmp_path):
    run_page("ws-security.md", start_secure(HTTP), tmp_path)
