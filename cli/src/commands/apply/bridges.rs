//! The bridges of `apply`: as the file has them, and the steps that lead there.

use std::collections::BTreeMap;

use tidings_bridge::Declared;
use tidings_client::admin::{Bridge, BridgeInfo};
use tidings_client::{Client, Error};
use tidings_wire::{Pattern, build};
use toml::Spanned;

use super::file;
use super::manifest::{Conditions, Fault, fault, start};
use super::step::{Request, Step, difference};
use super::webhooks::Plan;
use crate::commands::bridge::show_settings;
use crate::commands::durable::{backlog_warning, in_order};
use crate::commands::topic::millis;
use crate::failure::if_found;

pub(super) struct Bridges(BTreeMap<String, Bridge>);

impl Bridges {
    pub(super) fn read(written: file::Named<file::Bridge>) -> Result<Self, Fault> {
        let declared = written.into_iter().map(|(name, it)| Ok((name.get_ref().clone(), bridge(&name, it)?)));
        declared.collect::<Result<_, _>>().map(Self)
    }

    /// A file without bridges prunes none. What those in the foreground use is spared too.
    pub(super) async fn plan(self, client: &Client, plan: &mut Plan) -> Result<(), Error> {
        let (all, has_any) = (client.admin().bridges().await?, !self.0.is_empty());
        plan.durables.extend(all.iter().filter_map(|it| it.duty.durable.clone()));
        let (foreground, declared): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.client.is_some());
        foreground.iter().for_each(|it| spare(plan, &it.bridge));
        let mut present: BTreeMap<_, _> = declared.into_iter().map(|it| (it.duty.name.clone(), it)).collect();
        for (name, bridge) in self.0 {
            spare(plan, &bridge);
            plan.changes.extend(match present.remove(&name) {
                Some(earlier) => change(client, earlier, bridge).await?,
                None => Some(Step::whole(name, Request::CreateBridge(Box::new(bridge)))),
            });
        }
        for (name, earlier) in present {
            match has_any {
                true => plan.deletions.push(Step::whole(name, Request::DeleteBridge)),
                false => spare(plan, &earlier.bridge),
            }
        }
        Ok(())
    }
}

fn spare(plan: &mut Plan, bridge: &Bridge) {
    bridge.to.iter().chain(&bridge.from).for_each(|path| plan.spare(path, bridge.dead_letter.as_ref()));
}

fn bridge(name: &Spanned<String>, written: file::Bridge) -> Result<Bridge, Fault> {
    let file::Bridge { xpath, ns, any_ns, regex, path_regex, selector, tag, .. } = written;
    let pattern = written.from.as_ref().map(|from| from.get_ref().parse().map_err(|cause| fault(from, cause)));
    let pattern = pattern.transpose()?.unwrap_or_else(Pattern::everything);
    let bridge = build!(Bridge {
        source: written.source,
        to: written.to,
        from: written.from.map(Spanned::into_inner),
        filters: Conditions { xpath, ns, any_ns, regex, path_regex, selector, tag }.read()?,
        start: written.start.as_ref().map(|place| start(place, &pattern)).transpose()?,
        target: written.target,
        login: written.login,
        password_file: written.password_file,
        password_env: written.password_env,
        client_id: written.client_id,
        subscription: written.subscription,
        source_selector: written.source_selector,
        peer_name: written.peer_name,
        heartbeat_ms: written.heartbeat.map(|time| millis(time.0)),
        silence_ms: written.silence.map(|time| millis(time.0)),
        sequence_header: written.sequence_header,
        sequence_max: written.sequence_max,
        dead_letter: written.dead_letter,
    });
    Declared::check(&bridge).map_err(|cause| fault(name, format_args!("bridge `{name}`: {cause}")))?;
    Ok(bridge)
}

async fn change(client: &Client, present: BridgeInfo, wanted: Bridge) -> Result<Option<Step>, Error> {
    let BridgeInfo { duty, bridge: mut before, .. } = present;
    before.filters = in_order(&before.filters);
    let pairs = show_settings(&before).into_iter().zip(show_settings(&wanted));
    let differences: Vec<_> = pairs.filter_map(|((setting, from), (_, to))| difference(setting, from, to)).collect();
    let backlog = match duty.durable.filter(|_| !differences.is_empty()) {
        Some(durable) => if_found(client.admin().durable(&durable).await)?,
        None => None,
    };
    let warning = backlog.zip(wanted.from.as_ref()).and_then(|(it, from)| backlog_warning(&it, from, &wanted.filters));
    Ok(Step::setting(duty.name, Request::SetBridge(Box::new(wanted)), differences).map(|step| step.warn(warning)))
}
