//! The warning that another pattern or filter may cost a durable its backlog.

use tidings_client::Filters;
use tidings_client::admin::DurableInfo;
use tidings_wire::Pattern;

use crate::console::{counted, printable};

/// What to say when the durable `before` gets this pattern and these filters, if they are new and anything waits.
pub(crate) fn backlog_warning(before: &DurableInfo, pattern: &str, filters: &Filters) -> Option<String> {
    if pattern == before.pattern && in_order(filters) == in_order(&before.filters) {
        return None;
    }
    let waiting = match (before.lag, before.unscanned) {
        (0, 0) => return None,
        (lag, 0) => counted(lag, "message"),
        (lag, unscanned) => format!("up to {}", counted(lag + unscanned, "message")),
    };
    let behind = before.topics.iter().filter(|it| it.lag > 0 || (before.unscanned > 0 && it.through < it.last));
    let seek = format!("tidings durable seek {} --to", shell_word(&before.name));
    let has_one_topic = before.pattern.parse::<Pattern>().is_ok_and(|it| it.topic().is_some());
    let remedy = match &before.topics[..] {
        [only] if has_one_topic => format!("`{seek} {}`", only.through + 1),
        // A seek takes a position only where the pattern names its topic.
        _ => {
            let places: Vec<_> = behind.map(|it| format!("{} from position {}", it.topic, it.through + 1)).collect();
            format!("`{seek} start`, or give a time before them ({})", places.join(", "))
        }
    };
    Some(printable(&format!(
        "warning: `{}` had {waiting} waiting, and passes over those that the new pattern or filters do not match; to \
         get them back, restore the old ones and run {remedy}",
        before.name
    )))
}

/// The order of tags means nothing.
pub(crate) fn in_order(filters: &Filters) -> Filters {
    let mut filters = filters.clone();
    filters.tags.sort();
    filters
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.:/".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
