//! The services that a subscriber asks for.

use std::time::Duration;

use tidings_client::Filters;
use tidings_client::services::{Buffering, Bundling, Services, Spacing};
use tidings_wire::units::parse_duration;

use crate::failure::WrongCall;

#[derive(clap::Args)]
#[command(next_help_heading = "Services")]
pub(crate) struct ShapingArgs {
    /// Inflate bodies that are gzip or zlib, up to the broker's limits.message_size. A message in fragments is left as it is
    #[arg(long)]
    decompress: bool,
    /// Only the latest message of each key: the current state first, unless it is a durable, then changes, skipping
    /// those that are superseded before they are read. Filters apply first. The key is a header, an XPath such as /Train/@id, or $path
    #[arg(long, value_name = "KEY")]
    latest_by: Option<String>,
    /// Only these nodes of each document, with the namespaces of --ns
    #[arg(long, value_name = "XPATH")]
    select: Option<String>,
    /// Turn each document into JSON
    #[arg(long)]
    as_json: bool,
    /// Release messages in the order of their event times, once so many, or so many bytes, are held, or one has been held
    /// so long. A latecomer is marked `late` in --json [default: time=10s]
    #[arg(long, value_name = "count=N,size=S,time=D")]
    buffer: Option<Buffering>,
    /// Keep the spacing of the event times, this long behind the first, which hides as much jitter
    /// [default: 100ms]
    #[arg(long, value_name = "DELAY", require_equals = true, value_parser = parse_duration)]
    spacing: Option<Option<Duration>>,
    /// Join messages into one document, which goes when it has so many or its first has waited so long
    /// [default: count=1000,time=10s]
    #[arg(long, value_name = "count=N,time=D")]
    bundle: Option<Bundling>,
}

impl ShapingArgs {
    pub(crate) fn selects(&self) -> bool {
        self.select.is_some()
    }

    /// These on top of those of the configuration file. `count` is how many messages will be read at most.
    pub(crate) fn over(
        self,
        mut services: Services,
        filters: &Filters,
        count: Option<u64>,
    ) -> Result<Services, WrongCall> {
        if self.decompress {
            services = services.decompress();
        }
        if self.as_json {
            services = services.as_json();
        }
        services = self.latest_by.into_iter().fold(services, Services::latest_by);
        services = self.select.into_iter().fold(services, Services::select);
        services = self.buffer.into_iter().fold(services, Services::buffer);
        let spacing = self.spacing.map(|delay| Spacing::live(delay.unwrap_or(Spacing::USUAL_DELAY)));
        services = spacing.into_iter().fold(services, Services::spacing);
        services = self.bundle.into_iter().fold(services, Services::bundle);
        services.check(filters).map_err(|refusal| WrongCall(refusal.message))?;
        Ok(count.into_iter().fold(services, Services::ending_after))
    }
}
