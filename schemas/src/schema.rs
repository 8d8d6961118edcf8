//! A schema that many threads share.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tidings_filter::Content;

use crate::compiled::Compiled;
use crate::set::Set;
use crate::{Invalid, SchemaError, SchemaFile, explain, walk};

/// Compiled copies that are kept between messages.
const MAX_IDLE: usize = 16;

/// A compiled set of XSDs. Clones are cheap, and any number of threads may validate at once.
#[derive(Clone)]
pub struct Schema {
    set: Arc<Set>,
    /// A copy serves one thread at a time. A thread that finds none compiles another.
    idle: Arc<Mutex<Vec<Compiled>>>,
}

impl Schema {
    /// Compiles the files as XML Schema 1.0. Imports and includes are resolved among them, never from the disk or the
    /// network. This blocks, for some milliseconds as a rule, and needs no more than a 2 MiB stack.
    pub fn compile(files: &[SchemaFile]) -> Result<Self, SchemaError> {
        let set = Arc::new(Set::link(files)?);
        let first = Compiled::new(&set)?;
        if first.components().namespaces.values().all(|namespace| namespace.elements.is_empty()) {
            return Err(SchemaError::new(
                "the schema declares no top-level element, so no message could be valid; give the XSD that does",
            ));
        }
        Ok(Self { set, idle: Arc::new(Mutex::new(vec![first])) })
    }

    /// Checks the body that [`Content::xml`] has read. One that it refused, or was never given, is invalid.
    ///
    /// Any top-level element of the schema may be the outermost. `xsi:schemaLocation` is never followed. A call takes
    /// as long again as [`compile`](Self::compile) if no compiled copy is free.
    pub fn validate(&self, content: &Content) -> Result<(), Invalid> {
        let document = match content.parsed() {
            Some(Ok(document)) => document,
            Some(Err(error)) => {
                let place = (error.line(), error.column());
                return Err(Invalid::whole(place, Invalid::WELL_FORMED, error.message()));
            }
            None => return Err(Invalid::whole((1, 1), Invalid::WELL_FORMED, "the body was not read as XML")),
        };
        let idle = self.idle.lock().pop();
        let compiled = match idle {
            Some(compiled) => compiled,
            None => {
                Compiled::new(&self.set).map_err(|error| Invalid::whole((1, 1), Invalid::LIMIT, &error.to_string()))?
            }
        };
        let verdict = walk::check(&compiled, document).map_err(|fault| explain::explain(&compiled, document, &fault));
        if !compiled.is_bloated() {
            let mut idle = self.idle.lock();
            if idle.len() < MAX_IDLE {
                idle.push(compiled);
            }
        }
        verdict
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schema").field(&self.set.files.iter().map(|file| &file.name).collect::<Vec<_>>()).finish()
    }
}

#[cfg(test)]
mod tests {
    use tidings_wire::Limits;

    use super::*;

    #[test]
    fn a_copy_is_kept_until_strange_names_fill_it() {
        let xsd = "<schema xmlns='http://www.w3.org/2001/XMLSchema'><element name='a'/></schema>";
        let schema = Schema::compile(&[SchemaFile::new("a.xsd", xsd)]).unwrap();
        let kept_after = |names: usize| {
            let body = format!("<a>{}</a>", (0..names).map(|n| format!("<n{n:01000}/>")).collect::<String>());
            let mut content = Content::default();
            content.xml(body.as_bytes(), &Limits::default()).unwrap();
            assert_eq!(schema.validate(&content), Ok(()));
            schema.idle.lock().len()
        };
        assert_eq!([kept_after(10), kept_after(3000), kept_after(10)], [1, 0, 1]);
    }
}
