//! Files that travel with a message.
//!
//! ```text
//! attachment = name | media type | bytes       each as a u32 length and that many bytes
//! ```

use crate::codec::{Fields, Malformed, put_counted, text};

/// One attached file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attachment<'a> {
    /// The name that its publisher gave it. Nothing makes it safe to use as a file's name.
    pub name: &'a str,
    /// Its media type, or empty.
    pub content_type: &'a str,
    /// Its contents.
    pub bytes: &'a [u8],
}

/// The attachments of a message, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attachments<'a>(Fields<'a>);

impl<'a> Attachments<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(Fields(bytes))
    }

    pub(crate) fn as_bytes(&self) -> &'a [u8] {
        self.0.0
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    pub(crate) fn check(mut self) -> Result<(), Malformed> {
        while !self.is_empty() {
            self.take_one()?;
        }
        Ok(())
    }

    fn take_one(&mut self) -> Result<Attachment<'a>, Malformed> {
        let fields = &mut self.0;
        Ok(Attachment {
            name: text(fields.counted()?)?,
            content_type: text(fields.counted()?)?,
            bytes: fields.counted()?,
        })
    }
}

impl<'a> Iterator for Attachments<'a> {
    type Item = Attachment<'a>;

    fn next(&mut self) -> Option<Attachment<'a>> {
        self.take_one().ok()
    }
}

/// Attachments being put together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttachmentBlock(Vec<u8>);

impl AttachmentBlock {
    /// Adds a file.
    pub fn push(&mut self, name: &str, content_type: &str, bytes: &[u8]) {
        [name.as_bytes(), content_type.as_bytes(), bytes].iter().for_each(|field| put_counted(&mut self.0, field));
    }

    /// What has been added.
    pub fn attachments(&self) -> Attachments<'_> {
        Attachments::new(&self.0)
    }
}
