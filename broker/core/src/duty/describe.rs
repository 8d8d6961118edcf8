//! How duties fare, as told by the brokers that run them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use hashbrown::HashMap;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidings_wire::admin::{BridgeInfo, BrokerId, DutyInfo, SoapInfo, WebhookInfo};
use tidings_wire::build;

use super::office::Report;
use super::{Kind, Work, fingerprint};
use crate::access::Standing;
use crate::catalog::DutyDefinition;
use crate::directory::Directory;
use crate::remote::Call;

/// A duty, with its key.
pub(super) type Declared = (String, Arc<DutyDefinition>);

pub(super) struct Description {
    info: DutyInfo,
    work: Work,
    status: Value,
}

impl Description {
    pub(super) fn into_webhook(self) -> Option<WebhookInfo> {
        let Work::Webhook(webhook) = self.work else { return None };
        Some(build!(WebhookInfo {
            duty: self.info,
            secret_fingerprint: fingerprint(&webhook.secret),
            webhook: webhook.settings,
            status: typed(self.status)
        }))
    }

    pub(super) fn into_bridge(self) -> Option<BridgeInfo> {
        let Work::Bridge(bridge) = self.work else { return None };
        Some(build!(BridgeInfo { duty: self.info, bridge: *bridge, status: typed(self.status) }))
    }

    pub(super) fn into_soap(self) -> Option<SoapInfo> {
        let Work::Soap(work) = self.work else { return None };
        Some(build!(SoapInfo { duty: self.info, soap: work.resource, status: typed(self.status) }))
    }
}

fn typed<S: DeserializeOwned + Default>(status: Value) -> S {
    serde_json::from_value(status).unwrap_or_default()
}

pub(super) async fn describe(
    directory: &Directory,
    viewer: Option<&Standing>,
    duties: &[Declared],
) -> Vec<Description> {
    let may_count = |stored: &String| viewer.is_none_or(|viewer| viewer.may_count(directory, stored));
    let feeds = duties.iter().filter_map(|(_, duty)| duty.durable.clone()).filter(may_count).collect();
    let (mut reports, feeds) = tokio::join!(reports(directory, duties), directory.describe_durables(feeds));
    let describe = |(key, duty): &Declared| {
        let Report { state, error, status } = reports.remove(&duty.id).unwrap_or_default();
        let feed = feeds.iter().find(|feed| Some(&feed.name) == duty.durable.as_ref());
        let shorten = |stored: &String| viewer.map_or_else(|| stored.clone(), |viewer| viewer.shorten(stored));
        let info = build!(DutyInfo {
            name: Kind::name_in(key).to_owned(),
            owner: duty.owner.clone(),
            broker: duty.post.holder().map(|holder| directory.resources.peers.name_of(holder)),
            state: state,
            error: error,
            durable: duty.durable.as_ref().map(shorten),
            lag: feed.map_or(0, |feed| feed.lag),
            dead_letters: feed.map_or(0, |feed| feed.dead_letters),
        });
        Description { info, work: duty.work.clone(), status }
    };
    duties.iter().map(describe).collect()
}

/// By the duties' ids. A broker that does not answer reports nothing.
async fn reports(directory: &Directory, duties: &[Declared]) -> HashMap<u64, Report> {
    let (peers, mut by_holder) = (&directory.resources.peers, BTreeMap::<BrokerId, Vec<u64>>::new());
    for (holder, id) in duties.iter().filter_map(|(_, duty)| Some((duty.post.holder()?, duty.id))) {
        by_holder.entry(holder).or_default().push(id);
    }
    let ask = |(holder, ids): (BrokerId, Vec<u64>)| async move {
        let reports = match peers.way_to(holder) {
            _ if holder == peers.me => directory.duties.reports(&ids),
            Some(_) => peers.call(holder, &Call::Duties(ids.clone())).await.unwrap_or_default(),
            None => Vec::new(),
        };
        ids.into_iter().zip(reports)
    };
    join_all(by_holder.into_iter().map(ask)).await.into_iter().flatten().collect()
}
