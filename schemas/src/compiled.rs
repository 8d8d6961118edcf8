//! One compiled copy of a schema, for one thread at a time.

use std::sync::Arc;

use xsd_schema::validation::{CompiledContentModel, SchemaValidator, ValidationFlags};
use xsd_schema::{
    EmbeddedLoader, LocationRequest, SchemaLoader, SchemaResolver, SchemaResult, SchemaSet, SchemaSetBuilder,
};

use crate::SchemaError;
use crate::set::Set;

/// Bytes of names that messages may add to a copy, once its table has doubled. The validator keeps every name that it meets.
const MAX_LEARNT: usize = 2 << 20;

/// The compiler knows each file by a URI of this form, so that it never consults the working directory or the disk.
const URI_PREFIX: &str = "schema://set/";

self_cell::self_cell! {
    struct Prepared {
        owner: SchemaSet,
        #[covariant]
        dependent: SchemaValidator,
    }
}

pub(crate) struct Compiled {
    prepared: Prepared,
    max_name_bytes: usize,
    /// Without it, the walk need not ask for the type of each element.
    pub(crate) mentions_base64: bool,
}

// SAFETY: the validator is not `Send` only because it borrows the set, which is `Send` but not `Sync`. Both move as one
// value, and every other borrow of the set is a borrow of that value, so two threads never reach the set at once. What
// else the validator holds is asserted below. Preparing one for each message would add 10 µs to an alarm's 30.
#[expect(unsafe_code)]
unsafe impl Send for Compiled {}

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<(SchemaSet, CompiledContentModel, xsd_schema::compiler::SubstitutionGroupMap)>();
};

impl Compiled {
    pub(crate) fn new(set: &Arc<Set>) -> Result<Self, SchemaError> {
        let components = compile(set).map_err(|error| describe(set, &error))?;
        let prepared = Prepared::new(components, |set| SchemaValidator::new(set, ValidationFlags::empty()));
        if let Some((_, reason)) = prepared.borrow_dependent().content_model_failures().first() {
            return Err(SchemaError::new(format_args!("a type's content cannot be compiled: {reason}")));
        }
        let names = &prepared.borrow_owner().name_table;
        let mentions_base64 = set.files.iter().any(|file| file.text.contains("base64Binary"));
        Ok(Self { mentions_base64, max_name_bytes: 2 * names.heap_bytes() + MAX_LEARNT, prepared })
    }

    pub(crate) fn components(&self) -> &SchemaSet {
        self.prepared.borrow_owner()
    }

    pub(crate) fn validator(&self) -> &SchemaValidator<'_> {
        self.prepared.borrow_dependent()
    }

    /// Whether messages have added so many names that this copy should give way to a fresh one.
    pub(crate) fn is_bloated(&self) -> bool {
        self.components().name_table.heap_bytes() > self.max_name_bytes
    }
}

fn compile(set: &Arc<Set>) -> SchemaResult<SchemaSet> {
    let mut builder = SchemaSetBuilder::with_loader(Box::new(Loader(set.clone())));
    let linked = set.clone();
    builder.set_location_rewriter(move |request: &LocationRequest<'_>, _: &SchemaResolver| {
        let links = &linked.files.get(index_of(request.base_uri)?)?.links;
        let (location, namespace) = (request.location.trim().to_owned(), request.namespace.unwrap_or_default());
        let target = links.get(&(location.clone(), Some(namespace.trim().to_owned())));
        target.or_else(|| links.get(&(location, None))).copied().map(uri_of)
    });
    for &entry in &set.entries {
        builder.try_add(&uri_of(entry))?;
    }
    let components = builder.compile()?.into_schema_set();
    // XML Schema lets a misspelt type wait until a message uses it. By then the operator has gone.
    let of_elements = components.arenas.elements.values().map(|element| &element.deferred_type_error);
    let of_lists = components.arenas.simple_types.values().map(|list| &list.deferred_item_type_error);
    if let Some(missing) = of_elements.chain(of_lists).flatten().next() {
        let place = components.locate(missing.source.as_ref());
        return Err(xsd_schema::SchemaError::structural("src-resolve", &missing.message, place));
    }
    Ok(components)
}

fn uri_of(index: usize) -> String {
    format!("{URI_PREFIX}{index}.xsd")
}

fn index_of(uri: &str) -> Option<usize> {
    uri.strip_prefix(URI_PREFIX)?.strip_suffix(".xsd")?.parse().ok()
}

/// Serves the set's files, and the schemas of `xml:` and XLink that the compiler carries.
#[derive(Debug)]
struct Loader(Arc<Set>);

impl SchemaLoader for Loader {
    fn load(&self, location: &str) -> SchemaResult<String> {
        match index_of(location).and_then(|index| self.0.files.get(index)) {
            Some(file) => Ok(file.text.clone()),
            None => EmbeddedLoader.load(location),
        }
    }

    fn can_load(&self, _: &str) -> bool {
        true
    }
}

/// The compiler's error, with the files called by their names.
fn describe(set: &Set, error: &xsd_schema::SchemaError) -> SchemaError {
    use xsd_schema::SchemaError::{FeatureError, LimitExceeded, NamespaceError, StructuralError, XmlError};
    let mut problem = match error {
        StructuralError { constraint, message, .. } => format!("{message} ({constraint})"),
        LimitExceeded { message, max, .. } => format!("{message}; the limit is {max}"),
        XmlError { message, .. } | NamespaceError { message, .. } | FeatureError { message, .. } => message.clone(),
        other => other.to_string(),
    };
    for (index, file) in set.files.iter().enumerate() {
        problem = problem.replace(&uri_of(index), &crate::error::brief(&file.name));
    }
    match error.location().and_then(|place| Some((set.files.get(index_of(&place.base_uri)?)?, place))) {
        Some((file, place)) => SchemaError::at(&file.name, (place.line, place.column), problem),
        None => SchemaError::new(problem),
    }
}
