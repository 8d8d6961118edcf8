//! What ONVIF's clients ask before they subscribe.

use tidings_wire::admin::{Answer, Request as Inquiry};

use super::point::INBOXES;
use super::{GET_EVENT_PROPERTIES, GET_SERVICE_CAPABILITIES, TEV};
use crate::envelope::{Fault, Outgoing};
use crate::notification::{CONTENT_DIALECTS, WSNT, write_topic_set};
use crate::request::Request;
use crate::service::Call;

/// An answer must have these. They are the ones that cameras give.
const TOPIC_NAMESPACE_LOCATION: &str = "http://www.onvif.org/onvif/ver10/topics/topicns.xml";
const CONTENT_SCHEMA_LOCATION: &str = "http://www.onvif.org/onvif/ver10/schema/onvif.xsd";

const CAPABILITIES: [(&str, &str); 4] = [
    ("WSSubscriptionPolicySupport", "false"),
    ("WSPullPointSupport", "true"),
    ("WSPausableSubscriptionManagerInterfaceSupport", "true"),
    // That is ONVIF's name for Seek.
    ("PersistentNotificationStorage", "false"),
];

pub(crate) fn get_capabilities(request: &Request) -> Outgoing {
    request.reply(&GET_SERVICE_CAPABILITIES, |xml| {
        xml.element(TEV, "Capabilities", |xml| {
            CAPABILITIES.into_iter().for_each(|(name, value)| xml.attribute(name, value));
        });
    })
}

/// Its topics are the first page of those that the caller may see.
pub(crate) async fn get_properties(call: &mut Call, request: &Request) -> Result<Outgoing, Fault> {
    let listed = call.session.administer(Inquiry::ListTopics { after: None }).await?;
    let topics = if let Answer::Topics(topics) = listed { topics } else { Vec::new() };
    let roots = topics.iter().map(|topic| topic.name.as_str()).filter(|&name| name != INBOXES);
    Ok(request.reply(&GET_EVENT_PROPERTIES, |xml| {
        xml.leaf(TEV, "TopicNamespaceLocation", TOPIC_NAMESPACE_LOCATION);
        xml.leaf(WSNT, "FixedTopicSet", "false");
        write_topic_set(roots, xml);
        CONTENT_DIALECTS.iter().for_each(|uri| xml.leaf(TEV, "MessageContentFilterDialect", uri));
        xml.leaf(TEV, "MessageContentSchemaLocation", CONTENT_SCHEMA_LOCATION);
    }))
}
