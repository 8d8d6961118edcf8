//! Bridges that run in clients' processes. Each is known for as long as the connection that reports it lasts.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tidings_wire::admin::{Bridge, BridgeInfo, BridgeStatus, DutyInfo, DutyState};
use tidings_wire::{Code, Refusal, build};

use super::Kind;
use crate::access::Standing;
use crate::client::Client;
use crate::directory::Directory;
use crate::remote::Call;

const MOST_BRIDGES: usize = 256;
const LARGEST_REPORT: usize = 8 << 10;

/// The latest reports, by the ids of their clients.
#[derive(Default)]
pub(super) struct Foreground(Mutex<BTreeMap<u64, BridgeInfo>>);

pub(super) fn note(
    directory: &Directory,
    client: &Client,
    name: String,
    bridge: Bridge,
    status: BridgeStatus,
) -> Result<(), Refusal> {
    Kind::Bridge.check_name(&name)?;
    let peers = &directory.resources.peers;
    let duty = build!(DutyInfo {
        durable: bridge.from.as_ref().map(|_| Bridge::foreground_durable(&name)),
        name: name,
        owner: client.principal.as_ref().map(|principal| principal.name.clone()),
        broker: Some(peers.name_of(peers.me)),
        state: DutyState::Running,
    });
    let info = build!(BridgeInfo { duty: duty, client: Some(client.id), bridge: bridge, status: status });
    let is_small = serde_json::to_vec(&info).is_ok_and(|json| json.len() <= LARGEST_REPORT);
    let mut reports = directory.duties.foreground.0.lock();
    if reports.len() >= MOST_BRIDGES {
        reports.retain(|&id, _| id != client.id && directory.client(id).is_ok());
    }
    if !is_small || reports.len() >= MOST_BRIDGES {
        let cause =
            format_args!("a broker shows {MOST_BRIDGES} bridges of its clients, each in {LARGEST_REPORT} bytes");
        return Err(Refusal::new(Code::Limit, cause));
    }
    reports.insert(client.id, info);
    Ok(())
}

/// Those of this broker's clients.
pub(crate) fn foreground_here(directory: &Directory) -> Vec<BridgeInfo> {
    let mut reports = directory.duties.foreground.0.lock();
    reports.retain(|&id, _| directory.client(id).is_ok());
    reports.values().cloned().collect()
}

/// Those of every broker that answers, as far as the viewer may see them and `is_wanted` takes their names.
pub(super) async fn list(
    directory: &Directory,
    viewer: Option<&Standing>,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<BridgeInfo> {
    let elsewhere = directory.resources.peers.call_all::<Vec<BridgeInfo>>(&Call::Foreground).await;
    let mut all = foreground_here(directory);
    all.extend(elsewhere.into_iter().flat_map(|(_, bridges)| bridges));
    let is_visible = |it: &DutyInfo| viewer.is_none_or(|viewer| viewer.oversees(it.owner.as_deref()));
    all.retain(|it| is_wanted(&it.duty.name) && is_visible(&it.duty));

    for DutyInfo { owner, durable, .. } in all.iter_mut().map(|it| &mut it.duty) {
        *durable = durable.take().map(|own| owner.as_ref().map_or(own.clone(), |owner| format!("@{owner}/{own}")));
    }
    let may_count = |stored: &String| viewer.is_none_or(|viewer| viewer.may_count(directory, stored));
    let feeds = all.iter().filter_map(|it| it.duty.durable.clone()).filter(may_count).collect();
    let feeds = directory.describe_durables(feeds).await;
    for duty in all.iter_mut().map(|it| &mut it.duty) {
        if let Some(feed) = feeds.iter().find(|feed| Some(&feed.name) == duty.durable.as_ref()) {
            (duty.lag, duty.dead_letters) = (feed.lag, feed.dead_letters);
        }
        duty.durable =
            duty.durable.take().map(|stored| viewer.map_or(stored.clone(), |viewer| viewer.shorten(&stored)));
    }
    all
}
