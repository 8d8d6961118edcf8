//! A gateway's selector: SQL, `XPATH 'EXPR'`, or several of these joined by AND.

use std::ops::Range;

use tidings_wire::{Code, Filters, Refusal};

/// Takes the XPath expressions out of a selector. The core compiles both them and the SQL that remains.
///
/// A blank one gives no filters.
pub fn read_selector(selector: &str) -> Result<Filters, Refusal> {
    let selector = &with_header_names(selector)?;
    let tokens = tokens(selector);
    let text = |at: usize| tokens.get(at).map_or("", |range| &selector[range.clone()]);
    let is = |at: usize, word: &str| text(at).eq_ignore_ascii_case(word);

    let mut filters = Filters::new();
    let (mut sql, mut copied) = (String::new(), 0);
    let (mut depth, mut has_outer_or) = (0_usize, false);
    for at in 0..tokens.len() {
        depth = (depth + usize::from(is(at, "("))).saturating_sub(is(at, ")").into());
        has_outer_or |= depth == 0 && is(at, "OR");
        if !is(at, "XPATH") || !text(at + 1).starts_with(['\'', '"']) {
            continue;
        }
        let literal = text(at + 1);
        let is_closed = literal.starts_with('\'') && literal.bytes().filter(|&byte| byte == b'\'').count() % 2 == 0;
        if !is_closed || !(at + 2 == tokens.len() || ["AND", "OR", ")"].iter().any(|next| is(at + 2, next))) {
            return Err(faulty("write XPATH 'EXPR' in single quotes, and double each single quote within EXPR"));
        }
        if depth > 0 || !(at == 0 || is(at - 1, "AND")) {
            return Err(faulty(ONLY_AND));
        }
        filters.xpath.push(literal[1..literal.len() - 1].replace("''", "'"));
        // As wide as what it replaces, so that the columns in errors hold.
        let term = tokens[at].start..tokens[at + 1].end;
        sql.extend([&selector[copied..term.start], "TRUE"]);
        sql.extend(selector[term.clone()].chars().skip("TRUE".len()).map(|_| ' '));
        copied = term.end;
    }
    if has_outer_or && !filters.xpath.is_empty() {
        return Err(faulty(ONLY_AND));
    }
    // Each expression accounts for three tokens with its AND, but for the last.
    if !tokens.is_empty() && tokens.len() + 1 != 3 * filters.xpath.len() {
        filters.selector.push(sql + &selector[copied..]);
    }
    Ok(filters)
}

/// JMS's names for headers. No header is wider than its name, so that the columns in errors hold.
///
/// Those for a record's own fields, such as `JMSPriority`, are known to the core.
const JMS_HEADERS: [(&str, &str); 2] = [("JMSCorrelationID", "\"correlation-id\""), ("JMSReplyTo", "\"reply-to\"")];

/// JMS's names for what is neither a header nor a field here, and so would never match.
const JMS_OTHERS: [&str; 3] = ["JMSDeliveryTime", "JMSRedelivered", "JMSDestination"];

fn with_header_names(selector: &str) -> Result<String, Refusal> {
    let (mut renamed, mut copied) = (String::new(), 0);
    for token in tokens(selector) {
        let word = &selector[token.clone()];
        if let Some((_, header)) = JMS_HEADERS.iter().find(|(name, _)| *name == word) {
            renamed.extend([&selector[copied..token.start], &format!("{header:0$}", word.len())]);
            copied = token.end;
        } else if JMS_OTHERS.contains(&word) {
            let column = 1 + selector[..token.start].chars().count();
            return Err(faulty(&format!(
                "{word} at column {column} is not supported; select on JMSCorrelationID, JMSType, JMSPriority, \
                 JMSReplyTo, JMSMessageID, JMSTimestamp, JMSExpiration, JMSDeliveryMode or a header that the publisher sets"
            )));
        }
    }
    Ok(renamed + &selector[copied..])
}

const ONLY_AND: &str =
    "XPATH 'EXPR' joins other conditions only by AND, outside brackets; use `or` and `not()` within EXPR";

fn faulty(remedy: &str) -> Refusal {
    Refusal::new(Code::BadFilter, format_args!("the selector is faulty: {remedy}"))
}

/// Words, quoted texts and single other characters.
fn tokens(selector: &str) -> Vec<Range<usize>> {
    let is_in_word = |c: char| c.is_alphanumeric() || "_$.".contains(c);
    let mut tokens = Vec::new();
    let mut characters = selector.char_indices().peekable();
    while let Some((start, first)) = characters.next() {
        if first.is_whitespace() {
            continue;
        } else if first == '\'' || first == '"' {
            // A doubled quote stands for one, and the text goes on.
            while characters.any(|(_, c)| c == first) && characters.next_if(|&(_, c)| c == first).is_some() {}
        } else if is_in_word(first) {
            while characters.next_if(|&(_, c)| is_in_word(c)).is_some() {}
        }
        tokens.push(start..characters.peek().map_or(selector.len(), |&(end, _)| end));
    }
    tokens
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sql_passes_unchanged_and_a_blank_is_no_filter() {
        for sql in ["a > 1 OR b = 'XPATH ''x'''", "xpath = 'a'", "'unclosed"] {
            assert_eq!(read_selector(sql), Ok(Filters::new().selector(sql)));
        }
        assert_eq!(read_selector(" \t"), Ok(Filters::new()));
    }

    #[test]
    fn jms_names_become_headers_in_the_same_columns_but_not_within_quotes() {
        let written =
            "JMSType='JMSReplyTo' OR JMSPriority>4 OR JMSReplyTo=JMSCorrelationID OR \"JMSRedelivered\"=JMSTypes";
        let renamed =
            "JMSType='JMSReplyTo' OR JMSPriority>4 OR \"reply-to\"=\"correlation-id\" OR \"JMSRedelivered\"=JMSTypes";
        assert_eq!(read_selector(written), Ok(Filters::new().selector(renamed)));
        assert_eq!(
            read_selector("XPATH '/JMSType/JMSDestination'"),
            Ok(Filters::new().xpath("/JMSType/JMSDestination"))
        );
    }

    #[test]
    fn xpath_joins_by_and() {
        assert_eq!(read_selector("xpath'/a' and XPATH '/b'"), Ok(Filters::new().xpath("/a").xpath("/b")));
        let both = Filters::new().xpath("/é").selector("(a OR b) AND TRUE       AND c");
        assert_eq!(read_selector("(a OR b) AND XPATH '/é' AND c"), Ok(both));
    }

    #[test]
    fn xpath_is_refused_where_it_would_mean_something_else() {
        for selector in ["XPATH '/a' OR b", "a OR b AND XPATH '/a'", "NOT XPATH '/a'", "NOT (b AND XPATH '/a')"] {
            assert!(read_selector(selector).unwrap_err().message.contains("only by AND"), "{selector}");
        }
        for selector in ["XPATH '", "XPATH '/a", "XPATH '/a''", "XPATH \"/a\"", "XPATH '/a[b='c']'"] {
            assert!(read_selector(selector).unwrap_err().message.contains("single quotes"), "{selector}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_quoted_expression_comes_back(expression in "('|\"|\\(| OR |XPATH |\\PC){0,12}") {
            let selector = format!("XPATH '{}'", expression.replace('\'', "''"));
            prop_assert_eq!(read_selector(&selector), Ok(Filters::new().xpath(expression)));
        }

        #[test]
        fn no_selector_is_lost(selector in "('|\"|\\(|\\)| OR | AND |XPATH |é){1,12}") {
            prop_assert!(!read_selector(&selector).is_ok_and(|filters| filters.is_empty()));
        }
    }
}
