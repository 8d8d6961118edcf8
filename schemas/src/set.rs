//! A schema's files, with each import and include tied to one of them.

use std::collections::{HashMap, HashSet};

use crate::error::brief;
use crate::source::{Directive, Location, Source, XSD_NAMESPACE, base_name, check_size};
use crate::walk::XSI_NAMESPACE;
use crate::{SchemaError, SchemaFile, cost};

/// The imports and includes of a set together. Each is compared with every file.
const MAX_DIRECTIVES: usize = 20_000;

/// Files that are whole, well-formed and not too costly to compile. They are known by their index.
#[derive(Debug)]
pub(crate) struct Set {
    pub(crate) files: Vec<File>,
    /// The files from which all the others are reached. To load an included file by itself as well would declare its
    /// components twice, or in the wrong namespace.
    pub(crate) entries: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct File {
    pub(crate) name: String,
    pub(crate) text: String,
    /// The file that each directive leads to, by its location as written and the namespace that it imports.
    pub(crate) links: HashMap<(String, Option<String>), usize>,
}

impl Set {
    pub(crate) fn link(files: &[SchemaFile]) -> Result<Self, SchemaError> {
        if files.is_empty() {
            return Err(SchemaError::new("a schema needs at least one XSD"));
        }
        check_size(files.len(), files.iter().map(|file| file.name.len() + file.text.len()).sum())?;
        let mut names = HashSet::new();
        if let Some(repeated) = files.iter().find(|file| !names.insert(&file.name)) {
            return Err(SchemaError::in_file(&repeated.name, "two files have this name; rename one"));
        }
        let sources = files.iter().map(|file| Source::parse(&file.name, &file.text)).collect::<Result<Vec<_>, _>>()?;
        if sources.iter().flat_map(Source::directives).count() > MAX_DIRECTIVES {
            return Err(SchemaError::new(format_args!("a schema may have {MAX_DIRECTIVES} imports and includes")));
        }
        cost::check(&sources)?;
        let linker = Linker { namespaces: sources.iter().map(Source::namespace).collect(), sources: &sources };
        let files = sources.iter().map(|source| linker.link(source)).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { entries: entries(&files, &linker.namespaces), files })
    }
}

struct Linker<'a> {
    sources: &'a [Source],
    namespaces: Vec<&'a str>,
}

impl Linker<'_> {
    fn link(&self, source: &Source) -> Result<File, SchemaError> {
        let mut links = HashMap::new();
        for directive in source.directives() {
            match (self.target(source, &directive), directive.location) {
                (Some(target), Some(location)) => {
                    links.insert((location.to_owned(), directive.imports.map(str::to_owned)), target);
                }
                (Some(_), None) => {}
                (None, _) if directive.imports.is_some_and(is_built_in) => {}
                (None, _) => return Err(missing(source, &directive)),
            }
        }
        Ok(File { name: source.name.clone(), text: source.document.source().to_owned(), links })
    }

    /// The file at the directive's location, in any case of letters; for a URL, one with its base name; failing those,
    /// for an import, one with its namespace.
    fn target(&self, from: &Source, directive: &Directive<'_>) -> Option<usize> {
        let indexes = || 0..self.sources.len();
        let name = |index: usize| self.sources[index].name.as_str();
        let fits = |index: &usize| match directive.imports {
            Some(namespace) => self.namespaces[*index] == namespace,
            None => ["", from.namespace()].contains(&self.namespaces[*index]),
        };
        let by_name = match directive.location.map(Location::new) {
            Some(Location::Relative(relative)) => join(&from.name, &relative).and_then(|path| {
                let exact = indexes().find(|&index| name(index) == path);
                exact.or_else(|| indexes().find(|&index| name(index).eq_ignore_ascii_case(&path)))
            }),
            Some(Location::Elsewhere(base)) => {
                indexes().filter(|&index| base_name(name(index)).eq_ignore_ascii_case(&base)).find(fits)
            }
            None => None,
        };
        by_name.or_else(|| directive.imports.and_then(|_| indexes().find(fits)))
    }
}

fn is_built_in(namespace: &str) -> bool {
    xsd_schema::has_embedded_schema(namespace) || [XSD_NAMESPACE, XSI_NAMESPACE].contains(&namespace)
}

fn missing(source: &Source, directive: &Directive<'_>) -> SchemaError {
    let attribute = |name, value: Option<&str>| value.map(|value| format!(" {name}=\"{}\"", brief(value)));
    let problem = format!(
        "<{}{}{}> names a file that was not given, and none is ever fetched; put it beside the others and give their \
         folder",
        source.document.name(directive.node),
        attribute("namespace", directive.imports).unwrap_or_default(),
        attribute("schemaLocation", directive.location).unwrap_or_default(),
    );
    source.error(directive.node, problem)
}

/// The name that `relative` has, seen from the file `from`, unless it leaves the set.
fn join(from: &str, relative: &str) -> Option<String> {
    let mut segments: Vec<_> = from.split('/').collect();
    segments.pop();
    for segment in relative.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop()?,
            _ => segments.push(segment),
        }
    }
    Some(segments.join("/"))
}

/// The files that nothing points to, and one of each cycle that those do not reach.
fn entries(files: &[File], namespaces: &[&str]) -> Vec<usize> {
    let pointed_to: HashSet<usize> = files.iter().flat_map(|file| file.links.values().copied()).collect();
    let mut candidates: Vec<usize> = (0..files.len()).collect();
    candidates.sort_by_key(|index| (pointed_to.contains(index), namespaces[*index].is_empty()));
    let mut reached = HashSet::new();
    candidates.retain(|&candidate| {
        let is_entry = !reached.contains(&candidate);
        let mut waiting = vec![candidate];
        while let Some(index) = waiting.pop() {
            if reached.insert(index) {
                waiting.extend(files[index].links.values());
            }
        }
        is_entry
    });
    candidates
}
