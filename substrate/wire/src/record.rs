//! One message, as its publisher encoded it. Brokers store and forward these bytes unchanged.
//!
//! ```text
//!  0  u32  length of the whole record     12  i64  event time, microseconds
//!  4  u8   version, 1                     20  u64  producer
//!  5  u8   flags: see below               28  u64  sequence
//!  6  u16  length of the path             36  path | sections | body
//!  8  u32  length of the sections
//!
//! flags   = 1 if the body is XML, 2 if it is sealed, 4 if it is a record, 8 if it is part of a large message;
//!           + 16 * (priority + 1) if one is given
//! section = tag: u8 | length: u32 | bytes       readers skip the tags they do not know
//! ```

use std::fmt;

use crate::codec::{Fields, Malformed, put_counted, text};
use crate::large::{Part, check_use};
use crate::seal::{DESCRIBED_IN_CLEAR, LONGEST_PROOF, LONGEST_SEAL, SEALING_OVERHEAD, sealed_record};
use crate::units::show_size;
use crate::{Attachments, Code, Headers, Limits, Refusal, Seal, Timestamp, Transaction, check_path};

const VERSION: u8 = 1;
pub(crate) const FIXED_LENGTH: usize = 36;
pub(crate) const SECTION_OVERHEAD: usize = 5;
pub(crate) const FLAG_XML: u8 = 1;
pub(crate) const FLAG_SEALED: u8 = 2;
pub(crate) const FLAG_ENCLOSES: u8 = 4;
pub(crate) const FLAG_LARGE: u8 = 8;
const PRIORITY_SHIFT: u8 = 4;

const HEADERS: u8 = 1;
const ID: u8 = 2;
pub(crate) const CONTENT_TYPE: u8 = 3;
const EXPIRY: u8 = 4;
const PARENT: u8 = 5;
const REPLY_TO: u8 = 6;
pub(crate) const ATTACHMENTS: u8 = 7;
pub(crate) const SEAL: u8 = 8;
pub(crate) const PROOF: u8 = 9;
pub(crate) const FRAGMENT: u8 = 10;
pub(crate) const MANIFEST: u8 = 11;
const RETAIN: u8 = 12;
/// That section of a message with no body, which a broker could not tell once it is sealed.
const REMOVAL: &[u8] = &[1];
/// A broker refuses a lower tag that it does not know, since it would ask for something that the broker does not do.
const FIRST_OPAQUE_TAG: u8 = 128;
const MQTT: u8 = 128;
const AMQP: u8 = 129;

/// Whether a media type, with or without parameters, says that the body is XML.
pub fn is_xml_type(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().as_bytes();
    essence.last_chunk::<4>().is_some_and(|end| end.eq_ignore_ascii_case(b"/xml") || end.eq_ignore_ascii_case(b"+xml"))
}

/// How soon a group serves a message: from 0, the last, to 9, the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u8);

impl Priority {
    /// That of a message that names none.
    pub const NORMAL: Self = Self(4);
    /// The highest.
    pub const HIGHEST: Self = Self(9);

    /// `None` above 9.
    pub fn new(level: u8) -> Option<Self> {
        (level <= Self::HIGHEST.0).then_some(Self(level))
    }

    /// From 0 to 9.
    pub fn level(self) -> u8 {
        self.0
    }

    /// Whether it is above normal, so that other transfers on a connection yield to it.
    pub fn is_urgent(self) -> bool {
        self > Self::NORMAL
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self::NORMAL
    }
}

/// A message's id: its publisher's own, or else its producer and sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageId<'a> {
    /// Chosen by the user.
    Given(&'a str),
    /// Written as 16 hexadecimal digits, a dash and the sequence.
    Generated {
        /// The publisher's random number.
        producer: u64,
        /// The message's number at that producer.
        sequence: u64,
    },
}

impl fmt::Display for MessageId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(id) => f.write_str(id),
            Self::Generated { producer, sequence } => write!(f, "{producer:016x}-{sequence}"),
        }
    }
}

/// A view of an encoded record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    bytes: &'a [u8],
    path: &'a str,
    pub(crate) sections: &'a [u8],
    body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The longest record that `limits` admit: one that encloses the longest sealed record.
    pub fn largest(limits: &Limits) -> usize {
        let head = FIXED_LENGTH + limits.path_size + limits.headers_size;
        let protection = 2 * SECTION_OVERHEAD + LONGEST_SEAL + LONGEST_PROOF + limits.path_size + SEALING_OVERHEAD;
        2 * head + protection + limits.message_size
    }

    /// Reads the record at the start of `bytes`.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let length = Fields(bytes).u32()? as usize;
        let bytes = Fields(bytes).bytes(length)?;
        let mut variable = Fields(bytes);
        let mut fixed = Fields(&variable.bytes(FIXED_LENGTH)?[4..]);
        let [version, _flags] = fixed.array()?;
        if version != VERSION {
            return Err(Malformed("a record has a version that this program does not know"));
        }
        let path = variable.text(fixed.u16()?.into())?;
        let sections = variable.bytes(fixed.u32()? as usize)?;
        Ok(Self { bytes, path, sections, body: variable.0 })
    }

    /// Checks all that a broker requires of a new record, short of reading its body and verifying its proof.
    ///
    /// What protection adds does not count against the limits.
    pub fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        let sizes = self.check_sections().map_err(bad_record)?;
        if sizes.proof > LONGEST_PROOF + limits.path_size {
            return Err(bad_record(Malformed("its proof section is too long")));
        }
        if self.is_large() {
            check_use(self.path, self.reply_to().is_some(), self.retains(), limits)?;
        }
        let body = match self.flags() & (FLAG_SEALED | FLAG_ENCLOSES) {
            0 => self.body.len() + sizes.attached,
            // The content type has moved into the body, and brings along the room that it had among the headers.
            FLAG_SEALED => {
                let room = SEALING_OVERHEAD + limits.headers_size.saturating_sub(sizes.headers);
                if self.body.len() <= limits.message_size + room { 0 } else { self.body.len() - SEALING_OVERHEAD }
            }
            _ => check_enclosed(self.body, limits).map(|()| 0)?,
        };
        check_shape(self.path, sizes.headers, body, limits)
    }

    /// No known section may come twice, so that all who read a record read the same.
    pub(crate) fn check_sections(&self) -> Result<Sizes, Malformed> {
        let flags = self.flags();
        if flags >> PRIORITY_SHIFT > Priority::HIGHEST.0 + 1 {
            return Err(Malformed("it has a flag that this broker does not know"));
        }
        let mut sizes = Sizes { headers: self.sections.len(), attached: 0, proof: 0 };
        let (mut sections, mut seen) = (Fields(self.sections), 0u16);
        while !sections.0.is_empty() {
            let (tag, bytes) = (sections.u8()?, sections.counted()?);
            match tag {
                HEADERS => Headers::new(bytes).check()?,
                ID if bytes.is_empty() => return Err(Malformed("its id is empty")),
                ID | CONTENT_TYPE | PARENT | REPLY_TO => drop(text(bytes)?),
                EXPIRY => drop(Fields(bytes).i64()?),
                RETAIN if bytes.is_empty() => {}
                RETAIN if bytes == REMOVAL && (self.body.is_empty() || flags & FLAG_SEALED != 0) => {}
                RETAIN => return Err(Malformed("its retain section and its body disagree")),
                ATTACHMENTS => {
                    Attachments::new(bytes).check()?;
                    (sizes.attached, sizes.headers) = (bytes.len(), sizes.headers - bytes.len());
                }
                SEAL => {
                    Seal::read(bytes)?;
                    sizes.headers -= SECTION_OVERHEAD + bytes.len();
                }
                PROOF if !sections.0.is_empty() => return Err(Malformed("its proof is not its last section")),
                PROOF => (sizes.proof, sizes.headers) = (bytes.len(), sizes.headers - SECTION_OVERHEAD - bytes.len()),
                FRAGMENT | MANIFEST => {
                    Part::read(tag, bytes)?;
                    sizes.headers -= SECTION_OVERHEAD + bytes.len();
                }
                FIRST_OPAQUE_TAG.. => continue,
                _ => return Err(Malformed("it has a section that this broker does not know")),
            }
            if seen & 1 << tag != 0 {
                return Err(Malformed("it has a section twice"));
            }
            seen |= 1 << tag;
        }
        if (seen & (1 << FRAGMENT | 1 << MANIFEST)).count_ones() != u32::from(self.is_large()) {
            return Err(Malformed("its flags and its fragment or manifest section disagree"));
        } else if seen & 1 << FRAGMENT != 0 && (sizes.headers > 0 || flags & (FLAG_XML | FLAG_ENCLOSES) != 0) {
            return Err(Malformed("it is a fragment, yet says what only a manifest may"));
        }
        if self.is_opaque() || seen & (1 << SEAL | 1 << PROOF) != 0 {
            self.check_protection(|tag| seen & 1 << tag != 0)?;
        }
        Ok(sizes)
    }

    /// The whole record.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Where the message was published.
    #[inline]
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// The body, byte for byte as published.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The typed headers.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        Headers::new(self.section(HEADERS).unwrap_or_default())
    }

    /// When the event happened, by its publisher's word.
    #[inline]
    pub fn time(&self) -> Timestamp {
        Timestamp::from_micros(self.number_at(12).cast_signed())
    }

    /// The message's id.
    #[inline]
    pub fn id(&self) -> MessageId<'a> {
        match self.text_section(ID) {
            Some(id) => MessageId::Given(id),
            None => MessageId::Generated { producer: self.producer(), sequence: self.sequence() },
        }
    }

    /// Its publisher's random number.
    #[inline]
    pub fn producer(&self) -> u64 {
        self.number_at(20)
    }

    /// Its number at that producer.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.number_at(28)
    }

    /// Its priority.
    #[inline]
    pub fn priority(&self) -> Priority {
        (self.flags() >> PRIORITY_SHIFT).checked_sub(1).and_then(Priority::new).unwrap_or_default()
    }

    /// When it stops being worth delivering. For a request, its deadline.
    #[inline]
    pub fn expiry(&self) -> Option<Timestamp> {
        Fields(self.section(EXPIRY)?).i64().ok().map(Timestamp::from_micros)
    }

    /// The id of the message that it follows on from.
    pub fn parent(&self) -> Option<&'a str> {
        self.text_section(PARENT)
    }

    /// Where its answer goes, if it is a request.
    #[inline]
    pub fn reply_to(&self) -> Option<&'a str> {
        self.text_section(REPLY_TO)
    }

    /// The files that travel with it.
    #[inline]
    pub fn attachments(&self) -> Attachments<'a> {
        Attachments::new(self.section(ATTACHMENTS).unwrap_or_default())
    }

    /// Whether it is to be kept as the retained message of its path.
    #[inline]
    pub fn retains(&self) -> bool {
        self.section(RETAIN).is_some()
    }

    /// Whether it is marked to be retained and has no body, and so removes the retained message of its path.
    #[inline]
    pub fn removes_retained(&self) -> bool {
        (self.body.is_empty() || self.flags() & FLAG_SEALED != 0)
            && self.section(RETAIN).is_some_and(|mark| self.body.is_empty() || mark == REMOVAL)
    }

    /// What MQTT says of it and no other protocol can, unchecked.
    #[inline]
    pub fn mqtt(&self) -> Option<&'a [u8]> {
        self.section(MQTT)
    }

    /// What AMQP says of it and no other protocol can, unchecked.
    #[inline]
    pub fn amqp(&self) -> Option<&'a [u8]> {
        self.section(AMQP)
    }

    /// Its parts, to make another message from. A seal and a proof are left behind. A copy that is to be published
    /// elsewhere, or later, should clear [`Draft::retain`].
    pub fn to_draft(&self) -> Draft<'a> {
        Draft {
            path: self.path,
            body: self.body,
            headers: self.headers(),
            id: self.text_section(ID),
            content_type: self.content_type(),
            time: self.time(),
            producer: self.producer(),
            sequence: self.sequence(),
            priority: self.priority(),
            expiry: self.expiry(),
            parent: self.parent(),
            reply_to: self.reply_to(),
            attachments: self.attachments(),
            encloses: self.encloses(),
            part: self.part(),
            retain: self.retains(),
            mqtt: self.mqtt(),
            amqp: self.amqp(),
        }
    }

    /// The body's media type, if the publisher declared one.
    #[inline]
    pub fn content_type(&self) -> Option<&'a str> {
        self.text_section(CONTENT_TYPE).or((self.flags() & FLAG_XML != 0).then_some("application/xml"))
    }

    /// Whether the publisher said that the body is XML, so that it must be well-formed.
    #[inline]
    pub fn declares_xml(&self) -> bool {
        self.flags() & FLAG_XML != 0 || self.text_section(CONTENT_TYPE).is_some_and(is_xml_type)
    }

    #[inline]
    pub(crate) fn flags(&self) -> u8 {
        self.bytes[5]
    }

    #[inline]
    fn number_at(&self, offset: usize) -> u64 {
        Fields(&self.bytes[offset..]).u64().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn section(&self, wanted: u8) -> Option<&'a [u8]> {
        let mut sections = Fields(self.sections);
        loop {
            let (tag, bytes) = (sections.u8().ok()?, sections.counted().ok()?);
            if tag == wanted {
                return Some(bytes);
            }
        }
    }

    #[inline]
    fn text_section(&self, tag: u8) -> Option<&'a str> {
        text(self.section(tag)?).ok()
    }
}

/// How a record's sections count against the limits.
pub(crate) struct Sizes {
    headers: usize,
    attached: usize,
    proof: usize,
}

fn bad_record(cause: Malformed) -> Refusal {
    Refusal::new(Code::BadRequest, format_args!("bad record: {cause}"))
}

/// Only a sealed record is enclosed, and it encloses none, so this recurs once at most.
fn check_enclosed(body: &[u8], limits: &Limits) -> Result<(), Refusal> {
    sealed_record(body).ok_or_else(|| bad_record(Malformed("what it encloses is not a sealed record")))?.check(limits)
}

/// Attachments count as part of the body.
fn check_shape(path: &str, sections: usize, body: usize, limits: &Limits) -> Result<(), Refusal> {
    let is_transaction = path == Transaction::PATH;
    let parts = [
        ("a path", path.len(), limits.path_size.min(u16::MAX.into()), "limits.path_size"),
        ("a header section", sections, limits.headers_size, "limits.headers_size"),
        (if is_transaction { "a transaction" } else { "a body" }, body, limits.message_size, "limits.message_size"),
    ];
    match parts.into_iter().find(|&(_, size, limit, _)| size > limit) {
        Some((part, size, limit, setting)) => {
            Err(Refusal::limit(format_args!("{part} of {size} bytes"), show_size(limit as u64), setting))
        }
        None if is_transaction => Ok(()),
        None => Ok(check_path(path)?),
    }
}

/// Records laid end to end. Iteration stops at the first that is malformed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    /// The records in `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The bytes not yet read.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let record = Record::read(self.0).ok()?;
        self.0 = &self.0[record.bytes.len()..];
        Some(record)
    }
}

/// The parts of a record that is about to be encoded.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Draft<'a> {
    /// Where to publish.
    pub path: &'a str,
    /// The body.
    pub body: &'a [u8],
    /// The typed headers.
    pub headers: Headers<'a>,
    /// The user's own id.
    pub id: Option<&'a str>,
    /// The body's media type. An XML type obliges the broker to check the body.
    pub content_type: Option<&'a str>,
    /// When the event happened.
    pub time: Timestamp,
    /// The publisher's random number.
    pub producer: u64,
    /// The message's number at that producer.
    pub sequence: u64,
    /// How soon a group serves it.
    pub priority: Priority,
    /// When it stops being worth delivering.
    pub expiry: Option<Timestamp>,
    /// The id of the message that it follows on from.
    pub parent: Option<&'a str>,
    /// Makes it a request, which is refused if nobody would get it, and says where its answer goes.
    pub reply_to: Option<&'a str>,
    /// The files that travel with it.
    pub attachments: Attachments<'a>,
    /// The body is a whole sealed record, as that of its dead letter is. There is then no content type or attachment.
    pub encloses: bool,
    /// What it is to a large message. A fragment has only a path and a body.
    pub part: Option<Part>,
    /// Makes it the retained message of its path or, with an empty body, removes that.
    pub retain: bool,
    /// See [`Record::mqtt`].
    pub mqtt: Option<&'a [u8]>,
    /// See [`Record::amqp`].
    pub amqp: Option<&'a [u8]>,
}

impl<'a> Draft<'a> {
    /// A message with no headers and no declared type.
    pub fn new(path: &'a str, body: &'a [u8]) -> Self {
        Self { path, body, ..Self::default() }
    }

    /// The length that the record will have, or the reason that a broker would refuse it.
    #[inline]
    pub fn check(&self, limits: &Limits) -> Result<usize, Refusal> {
        let (sections, attached) = (self.sections_length(), self.attachments.as_bytes().len());
        let body = match self.encloses {
            false => self.body.len() + attached,
            true if attached > 0 || self.content_type.is_some() => return Err(bad_record(DESCRIBED_IN_CLEAR)),
            true => check_enclosed(self.body, limits).map(|()| 0)?,
        };
        let mut uncounted = attached;
        if let Some(part) = &self.part {
            check_use(self.path, self.reply_to.is_some(), self.retain, limits)?;
            part.as_section(|_, bytes| uncounted += SECTION_OVERHEAD + bytes.len());
        }
        check_shape(self.path, sections - uncounted, body, limits)?;
        if self.id == Some("") {
            return Err(Refusal::new(Code::BadRequest, "a message's id is empty; give one, or leave it out"));
        }
        Ok(FIXED_LENGTH + self.path.len() + sections + self.body.len())
    }

    /// Appends the record, which must have passed [`Draft::check`], to `out`.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let sections = self.sections_length();
        let length = FIXED_LENGTH + self.path.len() + sections + self.body.len();
        out.reserve(length);
        out.extend_from_slice(&(length as u32).to_le_bytes());
        out.extend_from_slice(&[VERSION, self.flags()]);
        out.extend_from_slice(&(self.path.len() as u16).to_le_bytes());
        out.extend_from_slice(&(sections as u32).to_le_bytes());
        out.extend_from_slice(&self.time.as_micros().to_le_bytes());
        out.extend_from_slice(&self.producer.to_le_bytes());
        out.extend_from_slice(&self.sequence.to_le_bytes());
        out.extend_from_slice(self.path.as_bytes());
        self.each_section(|tag, bytes| {
            out.push(tag);
            put_counted(out, bytes);
        });
        out.extend_from_slice(self.body);
    }

    #[inline]
    fn flags(&self) -> u8 {
        let priority = if self.priority == Priority::NORMAL { 0 } else { (self.priority.0 + 1) << PRIORITY_SHIFT };
        let encloses = if self.encloses { FLAG_ENCLOSES } else { 0 };
        let large = if self.part.is_some() { FLAG_LARGE } else { 0 };
        priority | encloses | large | if self.content_type.is_some_and(is_xml_type) { FLAG_XML } else { 0 }
    }

    #[inline]
    fn sections_length(&self) -> usize {
        let mut length = 0;
        self.each_section(|_, bytes| length += SECTION_OVERHEAD + bytes.len());
        length
    }

    #[inline]
    fn each_section(&self, mut visit: impl FnMut(u8, &[u8])) {
        let mut section = |tag, bytes: Option<&[u8]>| bytes.into_iter().for_each(|bytes| visit(tag, bytes));
        section(HEADERS, Some(self.headers.as_bytes()).filter(|bytes| !bytes.is_empty()));
        section(ID, self.id.map(str::as_bytes));
        // The flag alone says `application/xml`.
        section(CONTENT_TYPE, self.content_type.filter(|&name| name != "application/xml").map(str::as_bytes));
        section(EXPIRY, self.expiry.map(|time| time.as_micros().to_le_bytes()).as_ref().map(|bytes| &bytes[..]));
        section(PARENT, self.parent.map(str::as_bytes));
        section(REPLY_TO, self.reply_to.map(str::as_bytes));
        section(ATTACHMENTS, Some(self.attachments.as_bytes()).filter(|bytes| !bytes.is_empty()));
        section(RETAIN, self.retain.then_some(if self.body.is_empty() { REMOVAL } else { &[] }));
        section(MQTT, self.mqtt);
        section(AMQP, self.amqp);
        if let Some(part) = &self.part {
            part.as_section(visit);
        }
    }
}
