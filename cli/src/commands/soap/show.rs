//! What the SOAP gateway keeps, as it is shown.

use std::time::Duration;

use tidings_client::admin::SoapInfo;
use tidings_wire::units::show_duration;

use crate::commands::webhook::{show_progress, show_roots};
use crate::listing::{Listed, or_dash, show_time};

impl Listed for SoapInfo {
    const COLUMNS: &[&str] = &["name", "role", "state", "broker", "pattern", "lag", "delivered", "expires", "to"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let Self { duty, soap, status, .. } = self;
        let mut fields = vec![("name", duty.name.clone()), ("role", soap.role.to_string())];
        fields.extend(duty.owner.clone().map(|owner| ("owner", owner)));
        fields.extend([
            ("pattern", or_dash(soap.pattern.as_ref())),
            ("filters", soap.filters.to_string()),
            ("expires", soap.expires.map_or_else(|| "never".to_owned(), show_time)),
            ("to", or_dash(soap.url.as_ref())),
        ]);
        if soap.url.is_some() {
            fields.extend([
                ("reliability", soap.reliability.to_string()),
                ("ca", show_roots(soap.ca.as_deref())),
                ("timeout", show_duration(Duration::from_millis(soap.timeout_ms))),
            ]);
        }
        let paused = |(name, value)| (name, if name == "state" && soap.paused { "paused".to_owned() } else { value });
        fields.extend(show_progress(duty, status).into_iter().map(paused));
        fields
    }
}
