"""WS-Eventing with zeep, which knows only the served WSDL, and with Apache CXF's own classes for it."""

# ruff: noqa: F811

import pytest
import zeep
from eventing_rig import ALARMS, WSE2004, WSE2011, levels, publish
from manual import run_page
from soap_java import cxf  # noqa: F401
from soap_rig import Sink, broker, sink, soap_url  # noqa: F401
from zeep.wsa import WsAddressingPlugin


@pytest.mark.parametrize("plugins", [[], [WsAddressingPlugin()]], ids=["plain", "addressed"])
def test_zeep_drives_every_operation_of_every_port(broker, sink, plugins):
    client = zeep.Client(soap_url(broker, "eventing/alarms/**?wsdl"), plugins=plugins)
    client.set_ns_prefix("x", ALARMS)
    for year, soap in [(year, soap) for year in ("", "2004") for soap in ("Soap11", "Soap12")]:
        field = "Expires" if year else "GrantedExpires"
        source = client.bind("Eventing", f"EventSource{year}{soap}")
        delivery = {"NotifyTo": {"Address": sink.url}}
        reply = source.Subscribe(Delivery=delivery, Expires="PT1M", Filter="/x:alarm[x:level > 1]")
        assert reply[field] == "PT60S"
        publish(broker, 1, 2)
        assert levels(sink.message()) == [2]

        reference, port = reply.SubscriptionManager, f"SubscriptionManager{year}{soap}"
        by_address = client.create_service(f"{{{WSE2011}}}{port}", reference.Address._value_1)
        assert by_address.Renew(Expires="PT2M")[field] == "PT120S"
        assert by_address.GetStatus()[field].startswith("PT")
        by_header = client.bind("Eventing", port)
        by_header.Unsubscribe(_soapheaders=reference.ReferenceParameters._value_1)
        with pytest.raises(zeep.exceptions.Fault, match="you have no subscription"):
            by_address.GetStatus()


def test_zeep_asks_for_wrapping_and_reads_a_managers_own_wsdl(broker, sink):
    client = zeep.Client(soap_url(broker, "eventing?wsdl"))
    delivery = {"NotifyTo": {"Address": sink.url}}
    lease = {"_value_1": "PT0S", "BestEffort": True}
    reply = client.service.Subscribe(
        Delivery=delivery, Format={"Name": f"{WSE2011}/DeliveryFormats/Wrap"}, Expires=lease
    )
    older = client.bind("Eventing", "EventSource2004Soap12")
    assert older.Subscribe(Delivery=delivery | {"Mode": f"{WSE2004}/DeliveryModes/Wrap"}).Expires is None
    publish(broker, 1)
    assert [sink.message().payload.tag for _ in range(2)] == [f"{{{WSE2011}}}Notify"] * 2
    manager = zeep.Client(f"{reply.SubscriptionManager.Address._value_1}?wsdl").service
    assert manager.GetStatus().GrantedExpires == "PT0S"


def test_cxf_subscribes_receives_and_is_told_of_the_end(broker, cxf):
    broker.run("webhook", "allow", "http://127.0.0.1:*")
    output = cxf.run("EventingSubscriber", soap_url(broker, ""), broker.binary, broker.url("tcp"))
    assert output.splitlines() == [
        "granted PT600S",
        "event urn:example:Raised 5",
        "renewed PT3600S",
        "status is a duration",
        f"fault {{{WSE2011}}}UnknownSubscription",
        f"end {WSE2011}/SourceCancelling",
    ]


def test_the_manual(broker, tmp_path):
    with Sink() as sink:
        run_page("ws-eventing.md", broker, tmp_path, ports={9000: sink.server_port})
        assert levels(sink.message()) == [5]
