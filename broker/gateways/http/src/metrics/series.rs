//! The names and the meanings of the series.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Serialize;
use tidings_core::Traffic;
use tidings_wire::admin::{BridgeInfo, BrokerState, CloudInfo, DurableInfo, DutyState, TopicInfo, WebhookInfo};

use super::Figures;

type Labels = Vec<(&'static str, String)>;

/// Things of one kind, each with its labels.
struct Table<'a, T> {
    registry: &'a mut Registry,
    rows: Vec<(Labels, T)>,
}

impl<'a, T> Table<'a, T> {
    fn new(registry: &'a mut Registry, items: impl IntoIterator<Item = T>, labels: impl Fn(&T) -> Labels) -> Self {
        Self { registry, rows: items.into_iter().map(|item| (labels(&item), item)).collect() }
    }

    fn counter(self, name: &str, help: &str, value: impl Fn(&T) -> u64) -> Self {
        let family = Family::<Labels, Counter>::default();
        self.rows.iter().for_each(|(labels, item)| _ = family.get_or_create(labels).inc_by(value(item)));
        self.registry.register(name, help, family);
        self
    }

    fn gauge(self, name: &str, help: &str, value: impl Fn(&T) -> u64) -> Self {
        let family = Family::<Labels, Gauge<u64, AtomicU64>>::default();
        self.rows
            .iter()
            .for_each(|(labels, item)| _ = family.get_or_create(labels).set(value(item).min(i64::MAX as u64)));
        self.registry.register(name, help, family);
        self
    }

    fn fraction(self, name: &str, help: &str, value: impl Fn(&T) -> f64) -> Self {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        self.rows.iter().for_each(|(labels, item)| _ = family.get_or_create(labels).set(value(item)));
        self.registry.register(name, help, family);
        self
    }
}

pub(super) fn register(figures: &Figures) -> Registry {
    let mut registry = Registry::with_prefix("tidings");
    traffic(&mut registry, &figures.traffic);
    topics(&mut registry, &figures.topics);
    durables(&mut registry, &figures.durables);
    figures.cloud.iter().for_each(|info| cloud(&mut registry, info));
    webhooks(&mut registry, &figures.webhooks);
    bridges(&mut registry, &figures.bridges);
    Table::new(&mut registry, &figures.incomplete, |(list, _)| label("list", list)).gauge(
        "scrape_incomplete",
        "1 if this list was too long, or could not be had in time",
        |(_, is_incomplete)| (*is_incomplete).into(),
    );
    registry
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}

/// The word that JSON has for it.
fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|json| json.as_str().map(str::to_owned)).unwrap_or_default()
}

fn traffic(registry: &mut Registry, all: &[Traffic]) {
    Table::new(registry, all, |it| label("protocol", it.protocol))
        .gauge("connections", "Sessions that are open on this broker", |it| it.connections)
        .counter("connections_accepted", "Sessions that were opened", |it| it.accepted)
        .counter("connections_refused", "Sessions that were refused, for a credential or a limit", |it| it.turned_away)
        .counter("messages_published", "Messages of this broker's clients that were stored", |it| it.published)
        .counter("received_bytes", "Bytes of their publishes, stored or not", |it| it.received_bytes)
        .counter("messages_delivered", "Messages queued for this broker's clients", |it| it.delivered)
        .counter("delivered_bytes", "Bytes of those", |it| it.delivered_bytes);
    let refusals = all.iter().flat_map(|it| it.refused.iter().map(|&(code, count)| (it.protocol, code, count)));
    Table::new(registry, refusals, |(protocol, code, _)| {
        [label("protocol", protocol), label("code", &word(code))].concat()
    })
    .counter("messages_refused", "Publishes that were refused", |&(.., count)| count);
}

fn topics(registry: &mut Registry, all: &[TopicInfo]) {
    Table::new(registry, all, |it| label("topic", &it.name))
        .gauge("topic_messages", "Messages that the topic holds", |it| it.messages)
        .gauge("topic_bytes", "Bytes that it holds", |it| it.bytes)
        .gauge("topic_max_bytes", "Bytes that it may hold", |it| it.max_size)
        .gauge("topic_first_position", "Its oldest position", |it| it.first)
        .gauge("topic_last_position", "Its newest position", |it| it.last)
        .gauge("topic_subscriptions", "Subscriptions that cover it", |it| it.subscriptions)
        .gauge("topic_has_leader", "1 if a broker orders its messages", |it| it.leader.is_some().into())
        .gauge("topic_replica_lag", "Messages that its furthest replica lacks", |it| {
            it.copies.iter().map(|copy| copy.lag).max().unwrap_or(0)
        })
        .counter("topic_duplicates", "Publishes that it had stored before", |it| it.duplicates)
        .counter("topic_refused", "Publishes that it refused", |it| it.refused)
        .counter("topic_not_xml", "Bodies that proved not to be XML when an XPath needed them", |it| it.not_xml);
}

fn durables(registry: &mut Registry, all: &[DurableInfo]) {
    Table::new(registry, all, |it| label("durable", &it.name))
        .gauge("durable_lag", "Messages that match and are not acknowledged", |it| it.lag)
        .gauge("durable_in_flight", "Of those, the ones that consumers hold", |it| it.in_flight)
        .gauge("durable_retrying", "Of those, the ones that wait to be delivered again", |it| it.retrying)
        .gauge("durable_consumers", "Its consumers", |it| it.consumers.len() as u64)
        .counter("durable_delivered", "Deliveries, first and later ones", |it| it.delivered)
        .counter("durable_redelivered", "Of those, the later ones", |it| it.redelivered)
        .counter("durable_dead_letters", "Messages moved to its dead-letter path", |it| it.dead_letters)
        .counter("durable_expired", "Messages that expired before they were delivered", |it| it.expired)
        .counter("durable_missed", "Positions that were gone before it read them", |it| it.missed);
}

fn cloud(registry: &mut Registry, cloud: &CloudInfo) {
    Table::new(registry, [cloud], |it| label("cloud", &it.cloud))
        .gauge("cloud_brokers", "Members of the cloud", |it| it.brokers.len() as u64)
        .gauge("cloud_has_warden", "1 if topics and durables can be made and changed", |it| it.warden.is_some().into());
    Table::new(registry, &cloud.brokers, |it| label("broker", &it.name))
        .gauge("broker_up", "1 if this broker reaches it, and it serves", |it| (it.state == BrokerState::Up).into())
        .gauge("broker_topics_led", "Topics that it leads", |it| it.leads)
        .fraction("broker_load_ratio", "How busy it is, from 0 to 1", |it| f64::from(it.load) / 100.0);
    let links = cloud.brokers.iter().flat_map(|broker| &broker.links);
    Table::new(registry, links, |it| [label("to", &it.to), label("transport", &it.transport)].concat())
        .fraction("link_round_trip_seconds", "The round trip to a neighbour", |it| it.rtt_us as f64 / 1e6)
        .fraction("link_loss_ratio", "The share of probes that are lost", |it| it.loss)
        .counter("link_sent_bytes", "Bytes sent to it", |it| it.sent)
        .counter("link_received_bytes", "Bytes received from it", |it| it.received);
}

fn webhooks(registry: &mut Registry, all: &[WebhookInfo]) {
    Table::new(registry, all, |it| label("webhook", &it.duty.name))
        .gauge("webhook_running", "1 if a broker runs it", |it| (it.duty.state == DutyState::Running).into())
        .gauge("webhook_failing", "1 if its latest call failed", |it| it.status.failing_since.is_some().into())
        .gauge("webhook_lag", "Messages that it has yet to deliver", |it| it.duty.lag)
        .counter("webhook_delivered", "Calls that succeeded", |it| it.status.delivered)
        .counter("webhook_failures", "Calls that failed", |it| it.status.failures)
        .counter("webhook_dead_letters", "Messages that it gave up", |it| it.duty.dead_letters);
}

fn bridges(registry: &mut Registry, all: &[BridgeInfo]) {
    Table::new(registry, all, |it| label("bridge", &it.duty.name))
        .gauge("bridge_running", "1 if a broker runs it", |it| (it.duty.state == DutyState::Running).into())
        .gauge("bridge_silent", "1 if its source has sent nothing for too long", |it| it.status.silent.into())
        .gauge("bridge_lag", "Messages that it has yet to send", |it| it.duty.lag)
        .counter("bridge_connections", "How often it has connected", |it| it.status.connections)
        .counter("bridge_forwarded", "Messages that the receiving side has confirmed", |it| it.status.forwarded)
        .counter("bridge_gaps", "How often numbers or positions were skipped", |it| it.status.gaps)
        .counter("bridge_missing", "How many were", |it| it.status.missing)
        .counter("bridge_dead_letters", "Messages that were refused for good", |it| it.status.dead_letters);
}
