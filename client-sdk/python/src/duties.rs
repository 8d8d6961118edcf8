//! An operator's requests about webhooks and bridges, by the names of the methods of `tidings.Admin`.

use pyo3::prelude::*;
use tidings_client::Client;
use tidings_client::admin::{Bridge, Secret, WebhookOptions};
use tidings_wire::build;

use crate::admin::{Order, call, start, unknown};
use crate::options::Options;
use crate::selecting::{replacing, take_filters};
use crate::values::{Period, Span};

pub(crate) fn order(client: &Client, order: &str, options: &mut Options<'_>) -> PyResult<Order> {
    let admin = client.admin();
    let named = |options: &mut Options<'_>| options.need::<String>("name");
    let url = |options: &mut Options<'_>| options.need::<String>("url");
    Ok(match order {
        "create_webhook" => call!(name = named(options), webhook = take_webhook(client, options)
            => admin.create_webhook(&name, webhook).await?),
        "set_webhook" => call!(name = named(options), webhook = take_webhook(client, options)
            => admin.set_webhook(&name, webhook).await?),
        "delete_webhook" => call!(name = named(options) => admin.delete_webhook(&name).await?),
        "webhook" => call!(name = named(options) => admin.webhook(&name).await?),
        "webhooks" => call!(=> admin.webhooks().await?),
        "allow_destination" => call!(url = url(options) => admin.allow_destination(&url).await?),
        "disallow_destination" => call!(url = url(options) => admin.disallow_destination(&url).await?),
        "destinations" => call!(=> admin.destinations().await?),
        "create_bridge" => call!(name = named(options), bridge = take_bridge(client, options)
            => admin.create_bridge(&name, bridge).await?),
        "set_bridge" => call!(name = named(options), bridge = take_bridge(client, options)
            => admin.set_bridge(&name, bridge).await?),
        "delete_bridge" => call!(name = named(options) => admin.delete_bridge(&name).await?),
        "bridge" => call!(name = named(options) => admin.bridge(&name).await?),
        "bridges" => call!(=> admin.bridges().await?),
        _ => return Err(unknown(order)),
    })
}

fn take_webhook(client: &Client, options: &mut Options<'_>) -> PyResult<WebhookOptions> {
    Ok(build!(WebhookOptions {
        pattern: options.take("pattern")?,
        filters: replacing(take_filters(options)?, options)?,
        url: options.take("to")?,
        from: options.take("from_")?.map(|place| start(client, place)),
        ca: options.take("ca")?,
        concurrency: options.take("concurrency")?,
        timeout_ms: options.take("timeout")?.map(Span::millis),
        max_attempts: options.take("max_attempts")?,
        backoff_ms: options.take("backoff")?.map(Span::millis),
        max_backoff_ms: options.take("max_backoff")?.map(Span::millis),
        max_lag_ms: options.take("max_lag")?.map(Period::millis),
        dead_letter: options.take("dead_letter")?,
        secret: options.take::<String>("secret")?.as_deref().map(Secret::new),
        rotate_secret: options.flag("rotate_secret")?,
        overlap_ms: options.take("overlap")?.map(Span::millis),
    }))
}

fn take_bridge(client: &Client, options: &mut Options<'_>) -> PyResult<Bridge> {
    Ok(build!(Bridge {
        source: options.take("source")?,
        to: options.take("to")?,
        from: options.take("from_")?,
        filters: take_filters(options)?,
        start: options.take("start")?.map(|place| start(client, place)),
        target: options.take("target")?,
        login: options.take("login")?,
        password_file: options.take("password_file")?,
        password_env: options.take("password_env")?,
        client_id: options.take("client_id")?,
        subscription: options.take("subscription")?,
        source_selector: options.take("source_selector")?,
        peer_name: options.take("peer_name")?,
        sequence_header: options.take("sequence_header")?,
        sequence_max: options.take("sequence_max")?,
        silence_ms: options.take("silence")?.map(Period::millis),
        heartbeat_ms: options.take("heartbeat")?.map(Span::millis),
        dead_letter: options.take("dead_letter")?,
    }))
}
