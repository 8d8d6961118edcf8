//! Keeps the stand-in of a consumer on another broker.

use std::sync::Arc;

use tidings_wire::admin::BrokerId;
use tidings_wire::frame::Assembler;
use tidings_wire::packet::Packet;
use tidings_wire::{Notice, Refusal};

use super::{caller, dispatch_until_letter, led};
use crate::client::Client;
use crate::directory::{Applicant, Directory};
use crate::remote::annex::{Application, CATCH_UP_KEY, KEY, PACE_KEY};
use crate::remote::dispatch;
use crate::remote::letter::Correspondence;
use crate::session::compile;
use crate::subscription::Subscription;
use crate::topic::stopping;
use crate::{Event, Events, Session};

pub(super) async fn serve(
    directory: &Arc<Directory>,
    application: Application,
    from: BrokerId,
    mut line: Correspondence,
) -> Option<()> {
    let client = directory.own_client(caller(directory, from, &application.client_name));
    let (mut session, mut events) = (Session::new(directory.clone(), client.clone(), 0), Events::new(client.clone()));
    let subscription = match attach(directory, application, client).await {
        Ok(subscription) => subscription,
        Err(refusal) => {
            dispatch::write(Event::Notice(KEY, Notice::Refused(refusal)), &mut line.out);
            return line.flush().await;
        }
    };
    session.adopt(subscription.clone());
    let obeying = async {
        loop {
            let (is_evicted, frames) = dispatch_until_letter::<bool>(&mut line, &mut events, |_| true).await?;
            let (mut assembler, mut unread) = (Assembler::new(frames.len()), &frames[..]);
            while let Some(packet) = assembler.next(&mut unread).ok()? {
                match Packet::decode(packet).ok()? {
                    Packet::Acknowledge(acknowledgement) => session.handle().acknowledge(&acknowledgement),
                    Packet::Credit(PACE_KEY, messages) => session.handle().hold_at_most(KEY, messages),
                    Packet::Credit(CATCH_UP_KEY, _) => session.caught_up(KEY).await,
                    Packet::Credit(key, bytes) => session.grant(key, bytes),
                    Packet::Sync(number) => session.sync(number).await,
                    Packet::Unsubscribe(_) if is_evicted => directory.send_away(&subscription, &stopping()),
                    Packet::Unsubscribe(key) => session.unsubscribe(key).await,
                    _ => return None,
                }
            }
        }
    };
    let ended = obeying.await;
    // A broken line is no failure of the consumer's.
    directory.send_away(&subscription, &stopping());
    ended
}

async fn attach(
    directory: &Arc<Directory>,
    application: Application,
    client: Arc<Client>,
) -> Result<Arc<Subscription>, Refusal> {
    let Application { topic, selection, wish, .. } = application;
    let only = match wish.only.is_empty() {
        true => None,
        false => Some(Arc::new(compile(&directory.resources, selection.pattern.parse()?, wish.only.clone()).await?)),
    };
    led(directory, topic)?;
    directory.await_vacancy(&wish).await?;
    let applicant = Applicant { client, key: KEY, credit: Some(0), only, topic: Some(led(directory, topic)?) };
    directory.attach(&wish, &selection, applicant)
}
