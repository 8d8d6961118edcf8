//! A document that is read as a stream is judged as one that is read whole.

use std::io::{self, Read, Write};

use fastrand::Rng;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use tidings_filter::{StreamError, check_xml_stream};
use tidings_wire::Limits;

use crate::encodings::utf16;
use crate::generate::{Generator, documents_and_edits};
use crate::support::{read_within, real_documents, refusal};

/// Gives its bytes a few at a time.
pub(crate) struct Trickle<'a> {
    rest: &'a [u8],
    most: usize,
    random: Rng,
}

impl<'a> Trickle<'a> {
    pub(crate) fn new(bytes: &'a [u8], most: usize) -> Self {
        Self { rest: bytes, most, random: Rng::with_seed(bytes.len() as u64) }
    }
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.random.usize(1..=self.most).min(buffer.len());
        self.rest.read(&mut buffer[..length])
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("room")
}

/// `start`, then `filling` for about that many bytes, then `end`; never held whole.
pub(crate) fn long<'a>(start: &'a str, filling: &str, bytes: usize, end: &'a str) -> impl Read + use<'a> {
    struct Cycle(Vec<u8>, usize);
    impl Read for Cycle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let length = (&self.0[self.1..]).read(buffer)?;
            self.1 = (self.1 + length) % self.0.len();
            Ok(length)
        }
    }
    let middle = Cycle(filling.repeat(1 + 20_000 / filling.len()).into_bytes(), 0);
    start.as_bytes().chain(middle.take((bytes - bytes % filling.len()) as u64)).chain(end.as_bytes())
}

fn check(input: impl Read) -> Result<(), StreamError> {
    check_xml_stream(input, u64::MAX, &Limits::default())
}

#[track_caller]
fn assert_agrees(body: &[u8], read_sizes: &[usize]) {
    let whole = read_within(body, &Limits::default()).map(drop);
    for &most in read_sizes {
        let streamed = check(Trickle::new(body, most));
        let shown = String::from_utf8_lossy(body);
        assert_eq!(streamed.is_ok(), whole.is_ok(), "{shown:?} by {most}: {streamed:?}, but whole {whole:?}");
    }
}

#[test]
fn generated_documents_and_edits_of_them() {
    documents_and_edits(4, 600).iter().for_each(|body| assert_agrees(body, &[1, 7, 1 << 20]));
}

#[test]
fn real_documents_and_edits_of_them() {
    let mut generator = Generator::new(5);
    for body in real_documents() {
        assert_agrees(&body, &[500]);
        if body.len() < 4096 {
            assert_agrees(&generator.mutate(&body), &[3, 1 << 20]);
        }
    }
}

#[test]
fn encodings_and_compression_are_undone() {
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(b"<a/>").unwrap();
    for body in [
        utf16("\u{FEFF}<a>é😀\r\n</a>", u16::to_le_bytes),
        gzip(&utf16("<?xml version='1.0'?><a>é😀</a>", u16::to_be_bytes)),
        [gzip(b"<a>"), gzip(b"</a>")].concat(),
        zlib.finish().unwrap(),
        b"<?xml version='1.0' encoding='ISO-8859-1'?><\xE9>\x80</\xE9>".to_vec(),
        b"<?xml version='1.0' encoding='Shift_JIS'?><a>\x93\xFA</a>".to_vec(),
    ] {
        check(&body[..]).unwrap();
        (0..=body.len()).for_each(|length| assert_agrees(&body[..length], &[1, 100]));
    }
}

#[test]
fn a_fault_has_the_same_words_and_place() {
    for body in [
        &b""[..],
        b"\n {}",
        b"\n<?xml version='1.0'?><a/>",
        b"<?xml version='2'?><a/>",
        b"<?xml version='1.0' encoding='EBCDIC'?><a/>",
        b"<?xml version='1.0' encoding='US-ASCII'?>\n<a>\xE9</a>",
        b"<!DOCTYPE a [\n<!ENTITY e '<b>'>]>\r\n<a>\r\n  &e;</a>",
        b"<!DOCTYPE a><!DOCTYPE a><a/>",
        b"<!-- only -->",
        "<a>\r\né<b k='1' k='2'/></a>".as_bytes(),
        b"<a>\n<p:b/></a>",
        b"<a>\n<b></a>",
        b"<a>\n<b>text",
        b"<a>\n<b k='>",
        b"<a>\nx ]]> y</a>",
        b"<a>\nx & y</a>",
        b"<a>\nx\x01</a>",
        b"<a>\n<!-- x\n y -- z --></a>",
        b"<a>\n<!-- x\n",
        b"<a>\n<![CDATA[ x\n",
        b"<a>\n<?p?x ?></a>",
        b"<a/>\n<b/>",
        b"<a/>\n<?xml version='1.0'?>",
        b"<a/>\n x",
    ] {
        for most in [1, 100] {
            let error = check(Trickle::new(body, most)).unwrap_err();
            assert_eq!(error.to_string(), refusal(body).to_string(), "{} by {most}", body.escape_ascii());
        }
    }
}

#[test]
fn memory_does_not_grow_with_the_document_or_any_of_its_nodes() {
    let words = "words and é, ".repeat(40);
    for (start, filling, end) in [
        ("<a>", format!("{words}&amp;]]"), "</a>"),
        ("<a><![CDATA[", format!("{words}]]<"), "]]></a>"),
        ("<a><!--", format!("-{words}"), "--></a>"),
        ("<?p ", format!("?{words}"), "?><a/>"),
        ("<a/>", " \r\n".to_owned(), ""),
        ("<a>", format!("<p:b xmlns:p='u' xml:id='i'>{words}</p:b>"), "</a>"),
    ] {
        let input = long(start, &filling, 3 << 20, end);
        let peak = allocation_counter::measure(|| check(input).unwrap()).bytes_max;
        assert!(peak < 1 << 20, "{start}: {peak} bytes");
    }
}

#[test]
fn what_would_have_to_be_held_is_bounded() {
    let is_limit = |outcome| matches!(outcome, Err(StreamError::Xml { is_limit: true, .. }));
    assert!(is_limit(check(long("<a k='", "x", usize::MAX, "'/>"))));
    assert!(is_limit(check(long("", "<a>", usize::MAX, ""))));
    let entity = format!("<!DOCTYPE a [<!ENTITY e '{}'>]><a>", "x".repeat(10_000));
    assert!(is_limit(check(long(&entity, "<b>&e;</b>", usize::MAX, ""))));
    let bomb = gzip(format!("<a>{}</a>", " ".repeat(1 << 20)).as_bytes());
    assert!(is_limit(check_xml_stream(&bomb[..], 100_000, &Limits::default())));
}

#[test]
fn a_failing_input_is_told_from_a_damaged_document() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
    let packed = gzip(b"<a></a>");
    assert!(matches!(check(packed[..15].chain(Broken)), Err(StreamError::Io(_))));
    assert!(check(&packed[..15]).unwrap_err().to_string().contains("damaged or cut short"));
}
