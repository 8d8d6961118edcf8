"""Keys by openssl, and envelopes that zeep and xmlsec protect."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import xmlsec
from lxml import etree
from rig import need
from soap_rig import envelope
from zeep.wsse import signature, utils

WSSE = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"
WSU = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-utility-1.0.xsd"
ORDER = '<order xmlns="urn:shop"><total>100</total></order>'


def openssl(folder, command):
    subprocess.run([need("openssl"), *command.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A folder with NAME.key and NAME.pem for `broker` and `client`, which are RSA, and for `curved`."""
    folder = tmp_path_factory.mktemp("keys")
    for name, kind in {"broker": "rsa:2048", "client": "rsa:2048", "curved": "ec -pkeyopt group:P-256"}.items():
        openssl(folder, f"req -x509 -noenc -newkey {kind} -subj /O=Shop/CN={name} -keyout {name}.key -out {name}.pem")
    return folder


def configured(folder, keys, more="", name="broker"):
    """The flags for a broker that has a key, and `more` in its [soap] table."""
    file = folder / "soap.toml"
    file.write_text(f'[soap]\nkey = "{keys / name}.key"\ncertificate = "{keys / name}.pem"\n{more}')
    return ["--config", file]


def timestamp(created=0, expires=60):
    """So many seconds from now."""
    created, expires = ((datetime.now(UTC) + timedelta(seconds=it)).isoformat() for it in (created, expires))
    return utils.WSU.Timestamp(utils.WSU.Created(created), utils.WSU.Expires(expires))


def secured(*wsse, body=ORDER, headers="", stamp=(), **options):
    """An envelope with a Timestamp unless `stamp` is None, to which zeep's `wsse` objects have been applied."""
    root = etree.fromstring(envelope(body, headers, **options))
    if stamp is not None:
        utils.get_security_header(root).append(timestamp(*stamp))
    for step in wsse:
        step.apply(root, {})
    return etree.tostring(root, encoding="unicode")


def signer(keys, name="client", kind=signature.BinarySignature):
    method = xmlsec.Transform.ECDSA_SHA256 if name == "curved" else None
    return kind(keys / f"{name}.key", keys / f"{name}.pem", signature_method=method)


class Thorough:
    """Signs with xmlsec as zeep does, but the headers too, and with these prefixes for the Body."""

    def __init__(self, keys, prefixes=()):
        self.keys, self.prefixes = keys, prefixes

    def apply(self, root, _):
        context, security = xmlsec.SignatureContext(), utils.get_security_header(root)
        context.key = xmlsec.Key.from_file(self.keys / "client.key", xmlsec.KeyFormat.PEM)
        context.key.load_cert_from_file(self.keys / "client.pem", xmlsec.KeyFormat.PEM)
        parts = [root.find("{*}Body"), *security, *(it for it in root.find("{*}Header") if it is not security)]
        node = xmlsec.template.create(root, xmlsec.Transform.EXCL_C14N, xmlsec.Transform.RSA_SHA256)
        security.append(node)
        xmlsec.template.add_x509_data(xmlsec.template.ensure_key_info(node))
        for part in parts:
            signature._sign_node(context, node, part, xmlsec.Transform.SHA256)
        if self.prefixes:
            xmlsec.template.transform_add_c14n_inclusive_namespaces(node.find(".//{*}Transform"), list(self.prefixes))
        context.sign(node)


class Encrypted:
    """Encrypts the Body's content with xmlsec, which puts the EncryptedKey within the EncryptedData."""

    def __init__(self, certificate, cipher=xmlsec.Transform.AES128):
        self.certificate, self.cipher = certificate, cipher

    def apply(self, root, _):
        context, data = self._prepare(root)
        context.encrypt_xml(data, root.find("{*}Body"))

    def piece(self, plaintext):
        """An EncryptedData of any bytes."""
        context, data = self._prepare(etree.Element("root"))
        return context.encrypt_binary(data, plaintext)

    def _prepare(self, root):
        manager = xmlsec.KeysManager()
        manager.add_key(xmlsec.Key.from_file(self.certificate, xmlsec.KeyFormat.CERT_PEM))
        data = xmlsec.template.encrypted_data_create(root, self.cipher, type=xmlsec.EncryptionType.CONTENT, ns="xenc")
        xmlsec.template.encrypted_data_ensure_cipher_value(data)
        info = xmlsec.template.encrypted_data_ensure_key_info(data, ns="ds")
        key = xmlsec.template.add_encrypted_key(info, xmlsec.Transform.RSA_OAEP)
        xmlsec.template.encrypted_data_ensure_cipher_value(key)
        context = xmlsec.EncryptionContext(manager)
        context.key = xmlsec.Key.generate(xmlsec.KeyData.AES, 128, xmlsec.KeyDataType.SESSION)
        return context, data


def refusal(answer):
    """The name of WS-Security's fault."""
    assert answer.codes and answer.codes[-1].startswith(f"{{{WSSE}}}"), answer.root is not None and answer.reason
    return answer.codes[-1].partition("}")[2]
