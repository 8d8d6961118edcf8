//! The query parameters of each route, named as the command's flags. One table both checks and documents them.

use utoipa::IntoParams;
use utoipa::openapi::extensions::Extensions;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ArrayBuilder, ObjectBuilder, RefOr, Required, Schema, Type};

use self::Kind::{Choice, Number, Switch, Text, Texts};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Text,
    /// It may be repeated.
    Texts,
    /// Its name alone means `true`.
    Switch,
    /// From the first to the second.
    Number(u32, u32),
    Choice(&'static [&'static str]),
}

pub(crate) struct Flag {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    is_required: bool,
    about: &'static str,
}

const fn flag(name: &'static str, kind: Kind, about: &'static str) -> Flag {
    Flag { name, kind, is_required: false, about }
}

const fn required(name: &'static str, about: &'static str) -> Flag {
    Flag { is_required: true, ..flag(name, Text, about) }
}

/// The query parameters of a route.
pub(crate) trait Flags {
    const GROUPS: &[&[Flag]];
}

macro_rules! flags {
    ($($name:ident: $($group:expr),*;)*) => {$(
        pub(crate) enum $name {}

        impl Flags for $name {
            const GROUPS: &[&[Flag]] = &[$($group,)* CLIENT];
        }

        impl IntoParams for $name {
            fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
                Self::GROUPS.iter().copied().flatten().map(Flag::describe).collect()
            }
        }
    )*};
}

impl Flag {
    fn describe(&self) -> Parameter {
        let of = |kind: Type| ObjectBuilder::new().schema_type(kind);
        let schema: RefOr<Schema> = match self.kind {
            Kind::Text => of(Type::String).into(),
            Kind::Texts => ArrayBuilder::new().items(of(Type::String)).into(),
            Kind::Switch => of(Type::Boolean).into(),
            Kind::Number(least, most) => of(Type::Integer).minimum(Some(least)).maximum(Some(most)).into(),
            Kind::Choice(words) => of(Type::String).enum_values(Some(words.iter().copied())).into(),
        };
        // It is part of OpenAPI 3.1, but the builder has no method for it.
        let alone = (self.kind == Switch).then(|| Extensions::from_iter([("allowEmptyValue", true)]));
        let parameter = ParameterBuilder::new().name(self.name).parameter_in(ParameterIn::Query).extensions(alone);
        let required = if self.is_required { Required::True } else { Required::False };
        parameter.required(required).description(Some(self.about)).schema(Some(schema)).build()
    }
}

const CLIENT: &[Flag] =
    &[flag("client-name", Text, "The name by which operators see this client; else its User-Agent")];

const MESSAGE: &[Flag] = &[
    flag("H", Texts, "A header: NAME=TEXT is a string, and NAME:=5, :=2.5 or :=true is typed"),
    flag("header", Texts, "The same as H"),
    flag("id", Text, "An id in place of a generated one. A topic stores an id once"),
    flag("time", Text, "When the event happened, in RFC 3339; else now"),
    flag("priority", Number(0, 9), "How soon a group serves it, from 0, the last, to 9, the first; else 4"),
    flag("parent", Text, "The id of the message that it follows on from"),
    flag("raw", Switch, "Do not declare the body to be XML, so that it need not be well-formed"),
    flag("content-type", Text, "The media type to declare, in place of the request's"),
];

const FILTERS: &[Flag] = &[
    flag("xpath", Texts, "An XPath 1.0 expression, taken as a boolean at the document node"),
    flag("ns", Texts, "PREFIX=URI for xpath; =URI sets the default element namespace"),
    flag("any-ns", Switch, "Let unprefixed names in xpath match in every namespace"),
    flag("regex", Texts, "A regular expression to find in the body"),
    flag("path-regex", Texts, "A regular expression to find in the path"),
    flag("where", Texts, "An SQL-92 condition on the headers"),
    flag("tag", Texts, "NAME=VALUE: a header that must have this value, compared as text"),
];

const SERVICES: &[Flag] = &[
    flag("decompress", Switch, "Inflate bodies that are gzip or zlib"),
    flag("latest-by", Text, "Only the latest message of each key: a header, an XPath or $path"),
    flag("select", Text, "An XPath: only these nodes of each document"),
    flag("as-json", Switch, "Turn each document into JSON"),
    flag("buffer", Text, "count=N,size=S,time=D: release messages in the order of their event times"),
    flag("spacing", Text, "true, or a delay: keep the spacing of the event times"),
    flag("bundle", Text, "count=N,time=D: join messages into one document"),
    flag("compress", Text, "true, gzip or zlib: compress each body"),
];

const FROM: Flag =
    flag("from", Text, "Where to begin: start, now, a position, an RFC 3339 time, or an age such as -10m");
const COUNT: Flag = flag("count", Number(0, u32::MAX), "End after this many messages");
const SPEED: Flag = flag("speed", Text, "Keep the spacing of stored messages, this many times as fast");
const JSON: Flag = flag("json", Switch, "Changes nothing: messages always come as JSON here");
const DRY_RUN: Flag = flag("dry-run", Switch, "Only say what it would do");
const AFTER: Flag = flag("after", Text, "Begin after this item, as the Link header of the page before says");

const RANGE: &[Flag] = &[
    FROM,
    flag("to", Text, "The last message, in the same forms"),
    flag("by", Choice(&["stored", "event"]), "Which time from and to mean; else stored"),
];

const CONSUMER: &[Flag] = &[
    flag("durable", Text, "Go on where this durable stands, which is made if need be"),
    flag("group", Text, "Share this group's messages with its other members; it is made if need be"),
    flag("queue", Switch, "Share the messages of this path's queue. Filters then choose among them"),
    flag("change-filter", Switch, "Let this pattern and these filters replace the durable's, rather than be refused"),
];

const BATCH: &[Flag] = &[
    flag("count", Number(1, 1000), "The most messages to take; else 1"),
    flag("wait", Text, "How long to wait for the first, up to 1m; else 1s"),
    flag("lease", Text, "How long they are yours, up to 12h; else the group's deadline, or 30s if it has none"),
];

flags! {
    Plain: ;
    Publish: MESSAGE, &[
        flag("ttl", Text, "How long it is worth delivering, such as 10m"),
        flag("retain", Switch, "Keep it as the retained message of its path; with an empty body, remove that"),
        flag("queue", Switch, "First make the queue of this path, which then keeps messages until they are acknowledged"),
        flag("lines", Switch, "Publish each line that is not blank as a message"),
    ];
    Ask: MESSAGE, &[
        flag("deadline", Text, "How long to wait for the reply, up to 1h; else 5s"),
        flag("json", Switch, "Answer with the reply as JSON, not with its bare body"),
    ];
    Subscribe: FILTERS, SERVICES, CONSUMER, &[
        FROM,
        COUNT,
        flag("idle", Text, "End after this long without a message"),
        SPEED,
        JSON,
        flag("last-event-id", Text, "Go on after the event with this id. The header Last-Event-ID overrules it"),
        flag("access_token", Text, "A token, for an EventSource, which cannot set headers"),
    ];
    Replay: FILTERS, SERVICES, RANGE, &[COUNT, SPEED, JSON];
    Resend: FILTERS, RANGE, &[required("deliver-to", "A subscription's id, or a durable's name")];
    Find: &[flag("topic", Text, "Look only in this topic")];
    Pull: FILTERS, SERVICES, CONSUMER, BATCH, &[FROM];
    PullFrom: SERVICES, BATCH;
    Page: &[AFTER];
    Search: &[
        AFTER,
        flag("search", Text, "Only those with this text, in any case, in their name, description or schema"),
        flag("regex", Text, "Only those within whose name or description this matches"),
        flag("hidden", Switch, "Hidden topics too"),
    ];
    Version: &[flag("version", Number(1, u32::MAX), "An earlier version, in place of the one in force")];
    Seek: &[required("to", "Where to: start, now, a position, an RFC 3339 time, or an age such as -10m"), DRY_RUN];
    Why: &[FROM, flag("id", Text, "Examine the message with this id. With neither this nor from, the latest ones")];
    Leave: &[
        flag("broker", Text, "Its name; else the one that answers"),
        flag("force", Switch, "Do not wait for its topics to be handed over"),
    ];
    Recover: &[flag("topic", Text, "Only this topic"), DRY_RUN];
    Destination: &[required("url", "The start of the URLs that webhooks may call")];
}
