//! Notices as `--json` prints them.

use tidings_client::Item;
use tidings_wire::json::Absence;

pub(super) fn notice(item: &Item) -> Option<Absence> {
    Some(match item {
        Item::Gap(gap) => Absence::Gap { topic: gap.topic.clone(), from: gap.from, to: gap.to },
        Item::Unevaluated(message) => Absence::Unevaluated(message.clone()),
        Item::Withheld(it) => Absence::Withheld {
            topic: it.topic.clone(),
            position: Some(it.position),
            cause: it.cause.to_string(),
            reason: it.reason.clone(),
        },
        Item::TopicDeleted { topic_id, name, .. } => Absence::Deleted { topic: name.clone(), id: Some(*topic_id) },
        _ => return None,
    })
}
