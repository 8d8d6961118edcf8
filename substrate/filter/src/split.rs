//! Divides a subscription's filters between a broker and a subscriber that alone can read the body.

use std::mem::take;

use tidings_wire::Filters;

/// Takes the conditions that read the body out of `filters`, and gives them: the XPaths, with their namespaces, and the
/// body regexes. A message matches the original filters if it matches both parts.
///
/// ```
/// use tidings_wire::Filters;
///
/// let mut filters = Filters::new().xpath("/p:order").namespace("p", "urn:shop").tag("region", "north");
/// let on_body = tidings_filter::take_body_conditions(&mut filters);
/// assert_eq!(on_body, Filters::new().xpath("/p:order").namespace("p", "urn:shop"));
/// assert_eq!(filters, Filters::new().tag("region", "north"));
/// ```
pub fn take_body_conditions(filters: &mut Filters) -> Filters {
    let mut on_body = Filters::new();
    on_body.xpath = take(&mut filters.xpath);
    on_body.namespaces = take(&mut filters.namespaces);
    on_body.any_namespace = take(&mut filters.any_namespace);
    on_body.regex = take(&mut filters.regex);
    on_body
}
