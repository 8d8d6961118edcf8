"""Real ActiveMQ and Mosquitto on free loopback ports, and bridges. A test module names this in `pytest_plugins`."""

import getpass
import subprocess
from pathlib import Path

import pytest
from bridges import Bridge
from peers import Peer, certify, free_port
from rig import give_up, need

ACTIVEMQ = Path("/usr/share/activemq")
ACTIVEMQ_CONFIG = """\
<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="
    http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans-2.0.xsd
    http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" dataDirectory="data" useJmx="false" advisorySupport="false">
    <persistenceAdapter><kahaDB directory="data/kahadb" journalMaxFileLength="4mb"/></persistenceAdapter>
    <transportConnectors>
      <transportConnector uri="stomp://127.0.0.1:{port}"/>
      <transportConnector uri="stomp+ssl://127.0.0.1:{tls_port}"/>
    </transportConnectors>
  </broker>
</beans>
"""
MOSQUITTO_CONFIG = """\
user {user}
listener {port} 127.0.0.1
allow_anonymous true
persistence true
max_queued_messages 100000
"""


@pytest.fixture(scope="session")
def activemq(tmp_path_factory):
    """ActiveMQ with STOMP, also on a `tls_port`. Tests share it, so each uses destinations of its own."""
    java, jar = need("java"), ACTIVEMQ / "bin" / "activemq.jar"
    if not jar.exists():
        give_up("ActiveMQ is not installed")
    folder, port, tls_port = tmp_path_factory.mktemp("activemq"), free_port(), free_port()
    certificate, key = certify(folder)
    export = ["pkcs12", "-export", "-in", certificate, "-inkey", key, "-out", "keys.p12", "-passout", "pass:sesame"]
    subprocess.run([need("openssl"), *export], cwd=folder, check=True)
    (folder / "activemq.xml").write_text(ACTIVEMQ_CONFIG.format(port=port, tls_port=tls_port))
    options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Dactivemq.home={ACTIVEMQ}"]
    options += ["-Djavax.net.ssl.keyStore=keys.p12", "-Djavax.net.ssl.keyStorePassword=sesame"]
    command = [java, *options, "-Dactivemq.base=.", "-jar", jar, "start", f"xbean:file:{folder}/activemq.xml"]
    peer = Peer("stomp", command, folder, port)
    peer.tls_port, peer.certificate = tls_port, certificate
    yield peer
    peer.kill()


@pytest.fixture
def start_mosquitto(tmp_path_factory):
    """A function that starts Mosquitto, with these further lines in its configuration."""
    program, started = need("mosquitto"), []

    def start(*settings):
        folder, port = tmp_path_factory.mktemp("mosquitto"), free_port()
        config = MOSQUITTO_CONFIG.format(user=getpass.getuser(), port=port)
        (folder / "mosquitto.conf").write_text(config + "".join(f"{line}\n" for line in settings))
        started.append(Peer("mqtt", [program, "-c", "mosquitto.conf"], folder, port))
        return started[-1]

    yield start
    for peer in started:
        peer.kill()


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def start_bridge():
    """A function that starts a bridge, and waits until it is subscribed or says something else."""
    started = []

    def start(broker, *flags, awaiting="subscribed"):
        started.append(bridge := Bridge(broker, flags))
        bridge.name = bridge.says("running the bridge").split()[-1]
        bridge.says(awaiting)
        return bridge

    yield start
    for bridge in started:
        bridge.kill()
