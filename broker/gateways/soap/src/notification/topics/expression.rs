//! The syntax of topic expressions, and the paths that one selects.

use serde::{Deserialize, Serialize};

use super::names::{begins_name, continues_name, segment_of};

const LONGEST: usize = 16 << 10;

/// What an expression may have. Each has all that the one before has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dialect {
    Simple,
    Concrete,
    Full,
}

/// It is stored as it was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Expression {
    pub(super) text: String,
    /// The alternatives between `|`, of which there is at least one.
    pub(super) branches: Vec<Branch>,
}

#[derive(Clone, Debug)]
pub(super) struct Branch {
    /// That of its root topic.
    pub(super) prefix: Option<String>,
    /// At least one. Only a name comes after [`Step::Descend`], and that is never the only one.
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The root's prefix is the branch's.
    Name { prefix: Option<String>, segment: String },
    /// Any one segment.
    Any,
    /// Any number of segments, none included.
    Descend,
}

impl Expression {
    /// The error names the cause.
    pub(super) fn parse(text: &str, dialect: Dialect) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("it has more than {LONGEST} bytes"));
        }
        let branches = text.split('|').map(|branch| Branch::parse(branch.trim_ascii()));
        let expression = Self { text: text.to_owned(), branches: branches.collect::<Result<_, _>>()? };
        let is_concrete = || expression.path().is_some() && !text.split('/').any(|step| step == ".");
        match dialect {
            Dialect::Simple if !is_concrete() || text.contains('/') => {
                Err("the Simple dialect names one root topic; use Concrete for `/`, or Full for more".into())
            }
            Dialect::Concrete if !is_concrete() => {
                Err("the Concrete dialect names one topic; use Full for `*`, `//`, `.` and `|`".into())
            }
            _ => Ok(expression),
        }
    }

    /// The path of its topic, if it names only one.
    pub(super) fn path(&self) -> Option<String> {
        let [branch] = &self.branches[..] else { return None };
        let segments: Option<Vec<_>> = branch.steps.iter().map(Step::segment).collect();
        Some(segments?.join("/"))
    }

    /// The narrowest pattern that selects all of its paths.
    pub(super) fn pattern(&self) -> String {
        let mut segments = Vec::new();
        for depth in 0.. {
            let steps = || self.branches.iter().map(|branch| branch.steps.get(depth));
            if steps().all(|step| step.is_none()) {
                break;
            } else if steps().any(|step| matches!(step, None | Some(Step::Descend))) {
                segments.push("**");
                break;
            }
            let first = self.branches[0].steps[depth].segment();
            segments.push(first.filter(|_| steps().flatten().all(|step| step.segment() == first)).unwrap_or("*"));
        }
        segments.join("/")
    }

    /// Whether its [pattern](Self::pattern) is known to select no other path.
    pub(super) fn is_pattern(&self) -> bool {
        matches!(&self.branches[..], [only] if !only.steps[..only.steps.len() - 1].contains(&Step::Descend))
    }

    /// Matches its paths, and no others.
    pub(super) fn regex(&self) -> String {
        format!("^(?:{})$", self.branches.iter().map(Branch::regex).collect::<Vec<_>>().join("|"))
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text, Dialect::Full)
    }
}

impl From<Expression> for String {
    fn from(expression: Expression) -> Self {
        expression.text
    }
}

impl Branch {
    pub(super) fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.prefix.as_deref().into_iter().chain(self.steps.iter().filter_map(Step::prefix))
    }

    /// Whether it selects this path, as far as its steps before any `//` tell.
    pub(super) fn leads_to(&self, path: &str) -> bool {
        let mut segments = path.split('/');
        for step in &self.steps {
            match (step, segments.next()) {
                (Step::Descend, _) => return true,
                (step, Some(found)) if step.segment().is_none_or(|wanted| wanted == found) => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (prefix, path) = match text.split_once(':') {
            Some((prefix, path)) if !prefix.contains('/') => (Some(checked_prefix(prefix)?), path),
            _ => (None, text),
        };
        let mut branch = Self { prefix, steps: Vec::new() };
        let (mut is_deep, mut rest) = path.strip_prefix("//").map_or((false, path), |rest| (true, rest));
        loop {
            let (word, after) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            if is_deep {
                branch.push(Step::Descend);
            }
            match word {
                "." if !branch.steps.is_empty() => {}
                "*" => branch.push(Step::Any),
                _ => branch.push(Step::parse(word, branch.steps.is_empty())?),
            }
            (is_deep, rest) = match after.strip_prefix("//") {
                Some(rest) => (true, rest),
                None if after.is_empty() => break,
                None => (false, &after[1..]),
            };
        }
        // Every path has a first segment.
        if branch.steps == [Step::Descend] {
            branch.push(Step::Any);
        }
        Ok(branch)
    }

    fn push(&mut self, step: Step) {
        match (self.steps.last(), step) {
            (Some(Step::Descend), Step::Descend) => {}
            // It selects the same in either order, and a pattern can only end with `**`.
            (Some(Step::Descend), Step::Any) => self.steps.insert(self.steps.len() - 1, Step::Any),
            (_, step) => self.steps.push(step),
        }
    }

    fn regex(&self) -> String {
        let (mut regex, mut slash) = (String::new(), "");
        for step in &self.steps {
            match step {
                Step::Descend if slash.is_empty() => {
                    regex.push_str("(?:.*/)?");
                    continue;
                }
                Step::Descend => regex.push_str("(?:/.*)?"),
                Step::Any => regex.extend([slash, "[^/]*"]),
                Step::Name { segment, .. } => regex.extend([slash, &regex::escape(segment)]),
            }
            slash = "/";
        }
        regex
    }
}

impl Step {
    fn parse(word: &str, is_root: bool) -> Result<Self, String> {
        let (prefix, name) = match word.split_once(':') {
            Some((prefix, name)) if !is_root => (Some(checked_prefix(prefix)?), name),
            _ => (None, word),
        };
        // People write `cameras/7` as they do everywhere else, and it can mean nothing else.
        let begins_well = name.starts_with(|c: char| begins_name(c) || (!is_root && c.is_ascii_digit()));
        if name.is_empty() {
            return Err("a name is missing".into());
        } else if !begins_well || !name.chars().all(continues_name) {
            return Err(format!("`{name:.100}` is no NCName; write other characters by their codes, as in `_x0020_`"));
        }
        let segment = segment_of(name).ok_or_else(|| format!("`{name:.100}` stands for what no path can hold"))?;
        Ok(Self::Name { prefix, segment })
    }

    pub(super) fn prefix(&self) -> Option<&str> {
        if let Self::Name { prefix, .. } = self { prefix.as_deref() } else { None }
    }

    pub(super) fn segment(&self) -> Option<&str> {
        if let Self::Name { segment, .. } = self { Some(segment) } else { None }
    }
}

fn checked_prefix(prefix: &str) -> Result<String, String> {
    let is_name = prefix.starts_with(begins_name) && prefix.chars().all(continues_name);
    let is_prefix = is_name && !["xml", "xmlns"].contains(&prefix);
    is_prefix.then(|| prefix.to_owned()).ok_or_else(|| format!("`{prefix:.100}` is no prefix for a topic"))
}
