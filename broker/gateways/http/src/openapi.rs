//! Completes the OpenAPI document that the routes make of themselves.

use bytes::Bytes;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder, Server};

use crate::failure::Failure;
use crate::reply;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Tidings",
        description = "A publish/subscribe broker that routes XML by content. Only a broker with a KMC wants a token. \
                       Paths and patterns may keep their slashes; in any other name, write a slash as %2F."
    ),
    components(schemas(Failure)),
    security((), ("bearer" = []), ("basic" = []))
)]
struct Outline;

pub(crate) fn document(routes: openapi::OpenApi, base: &str) -> Bytes {
    let mut document = Outline::openapi().merge_from(routes);
    document.servers = (!base.is_empty()).then(|| vec![Server::new(base)]);
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.add_security_scheme("basic", SecurityScheme::Http(Http::new(HttpAuthScheme::Basic)));

    let refused = ResponseBuilder::new()
        .description("It was refused. The message gives the cause and the remedy")
        .content(reply::JSON, Content::new(Some(Ref::from_schema_name("Error"))))
        .build();
    for (path, mut item) in std::mem::take(&mut document.paths.paths) {
        let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), refused.clone().into());
        }
        // OpenAPI has no word for a parameter that spans segments.
        document.paths.paths.insert(path.replace("{*", "{"), item);
    }
    let mut document = json!(document);
    mark_unsigned(&mut document);
    document.to_string().into()
}

/// Utoipa calls a `u64` an `int64` from 0, which leaves out half of its values, and so half of all random ids.
fn mark_unsigned(json: &mut Value) {
    if json["minimum"] == 0
        && let Some(Value::String(format)) = json.get_mut("format")
        && format.starts_with("int")
    {
        format.insert(0, 'u');
    }
    match json {
        Value::Object(fields) => fields.values_mut().for_each(mark_unsigned),
        Value::Array(items) => items.iter_mut().for_each(mark_unsigned),
        _ => {}
    }
}
