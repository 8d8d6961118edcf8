//! A subscription's filters, as its user wrote them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Conditions on a message, all of which must hold. With none, every message matches.
///
/// ```
/// # use tidings_wire::Filters;
/// let severe = Filters::new()
///     .xpath("//cap:severity = 'Severe'")
///     .namespace("cap", "urn:oasis:names:tc:emergency:cap:1.2")
///     .selector("region IN ('north', 'west')");
/// assert!(!severe.is_empty());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
// Skipping a kind of filter from a later version would deliver too much.
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Filters {
    /// XPath 1.0 expressions, each taken as a boolean at the document node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub xpath: Vec<String>,
    /// Prefixes for `xpath`. The empty prefix sets the default element namespace.
    #[serde(rename = "ns", skip_serializing_if = "BTreeMap::is_empty")]
    pub namespaces: BTreeMap<String, String>,
    /// Whether unprefixed element names in `xpath` match in every namespace.
    #[serde(rename = "any_ns", skip_serializing_if = "std::ops::Not::not")]
    pub any_namespace: bool,
    /// Regular expressions to find in the body.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regex: Vec<String>,
    /// Regular expressions to find in the path.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub path_regex: Vec<String>,
    /// SQL-92 selectors over the headers.
    #[serde(rename = "where", skip_serializing_if = "Vec::is_empty")]
    pub selector: Vec<String>,
    /// Headers that must be present with this value, compared as text.
    #[serde(rename = "tag", skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<(String, String)>,
    /// What the subscriber's grants allow. A broker sets it, whatever a client sends.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(ignore, value_type = Object))]
    pub scope: Option<Box<Scope>>,
    /// Stands for the conditions on the body, where that is sealed. The SDK sets it.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(ignore, value_type = Object))]
    pub blind: Option<Box<Blind>>,
}

/// The messages that an identity may read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    /// Patterns, of which one must select the message's path.
    pub paths: Vec<String>,
    /// Patterns, of which one must select the path from which a dead letter came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origins: Option<Vec<String>>,
}

/// Conditions on a sealed body, as far as a broker may know them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Blind {
    /// Encrypted for their owner. Equal conditions give equal text.
    pub conditions: String,
    /// The ids of the keys for which `tokens` were derived. A message under any other passes.
    pub keys: Vec<u64>,
    /// A message under one of `keys` passes if it has one of these.
    pub tokens: Vec<u64>,
}

impl Filters {
    /// No conditions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether every message matches.
    pub fn is_empty(&self) -> bool {
        [&self.xpath, &self.regex, &self.path_regex, &self.selector].iter().all(|list| list.is_empty())
            && self.tags.is_empty()
            && self.blind.is_none()
    }

    /// Adds an XPath 1.0 expression.
    pub fn xpath(mut self, expression: impl Into<String>) -> Self {
        self.xpath.push(expression.into());
        self
    }

    /// Binds a prefix for the XPath expressions. The empty prefix sets the default element namespace.
    pub fn namespace(mut self, prefix: impl Into<String>, uri: impl Into<String>) -> Self {
        self.namespaces.insert(prefix.into(), uri.into());
        self
    }

    /// Lets unprefixed element names match in every namespace.
    pub fn any_namespace(mut self) -> Self {
        self.any_namespace = true;
        self
    }

    /// Adds a regular expression to find in the body.
    pub fn regex(mut self, expression: impl Into<String>) -> Self {
        self.regex.push(expression.into());
        self
    }

    /// Adds a regular expression to find in the path.
    pub fn path_regex(mut self, expression: impl Into<String>) -> Self {
        self.path_regex.push(expression.into());
        self
    }

    /// Adds an SQL-92 selector over the headers.
    pub fn selector(mut self, condition: impl Into<String>) -> Self {
        self.selector.push(condition.into());
        self
    }

    /// Requires a header with this value, compared as text.
    pub fn tag(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.push((name.into(), value.into()));
        self
    }
}

/// The filters on one line, named as their flags are.
impl fmt::Display for Filters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("xpath", &self.xpath),
            ("regex", &self.regex),
            ("path-regex", &self.path_regex),
            ("where", &self.selector),
        ];
        let mut parts: Vec<String> =
            lists.iter().flat_map(|(flag, list)| list.iter().map(move |text| format!("{flag} {text}"))).collect();
        parts.extend(self.tags.iter().map(|(name, value)| format!("tag {name}={value}")));
        parts.extend(self.namespaces.iter().map(|(prefix, uri)| format!("ns {prefix}={uri}")));
        parts.extend(self.any_namespace.then(|| "any-ns".to_owned()));
        parts.extend(self.blind.as_ref().map(|_| "sealed conditions on the body".to_owned()));
        f.write_str(&parts.join("; "))
    }
}
