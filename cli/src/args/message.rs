//! What `pub` and `request` say about a message besides its body.

use std::path::PathBuf;

use anyhow::{Context, bail};
use tidings_client::{Priority, Publication, Timestamp, Value};

use super::Header;
use crate::failure::WrongCall;
use crate::inputs::Input;

#[derive(clap::Args)]
#[command(next_help_heading = "Message")]
pub(crate) struct MessageArgs {
    /// Do not declare the body to be XML, so that it need not be well-formed
    #[arg(long)]
    raw: bool,
    /// Declare this media type instead
    #[arg(long, value_name = "TYPE", conflicts_with = "raw")]
    content_type: Option<String>,
    /// A header: NAME=TEXT is a string, and NAME:=5, :=2.5 or :=true is typed; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<Header>,
    /// When the event happened, in RFC 3339 [default: now]
    #[arg(long)]
    time: Option<Timestamp>,
    /// How soon a group serves it, from 0, the last, to 9, the first [default: 4]
    #[arg(long, value_name = "0-9", value_parser = priority)]
    priority: Option<Priority>,
    /// The id of the message that it follows on from
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    parent: Option<String>,
    /// A file to go with it, under its name without the folders; may be repeated
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
}

fn priority(text: &str) -> Result<Priority, &'static str> {
    text.parse().ok().and_then(Priority::new).ok_or("a priority is a number from 0 to 9")
}

/// The flags, and the files that they attach.
pub(crate) struct Envelope {
    args: MessageArgs,
    attachments: Vec<Attached>,
}

struct Attached {
    name: String,
    media_type: &'static str,
    bytes: Vec<u8>,
}

impl MessageArgs {
    /// Reads the attachments, which together may have `largest` bytes.
    pub(crate) fn read(self, largest: usize) -> anyhow::Result<Envelope> {
        let (mut attachments, mut size) = (Vec::new(), 0);
        for path in &self.attach {
            let input = Input::new(path.clone());
            let Some(name) = path.file_name().filter(|_| !input.is_stdin()) else {
                bail!(WrongCall(format!("--attach takes a file, not {input}")));
            };
            let bytes = input.read(largest).with_context(|| format!("cannot attach {input}"))?;
            size += bytes.len();
            if size > largest {
                bail!("cannot attach {input}: {}", crate::inputs::too_large(largest));
            }
            let media_type = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
            attachments.push(Attached { name: name.to_string_lossy().into_owned(), media_type, bytes });
        }
        Ok(Envelope { args: self, attachments })
    }
}

impl Envelope {
    /// Bytes of the attachments, the parent's id and the headers' text.
    pub(crate) fn size(&self) -> usize {
        let text = |header: &Header| if let Value::String(text) = header.value() { text.len() } else { 0 };
        let headers = self.args.headers.iter().map(|header| header.name.len() + text(header));
        let files = self.attachments.iter().map(|file| file.bytes.len());
        headers.chain(files).chain(self.args.parent.as_ref().map(String::len)).sum()
    }

    pub(crate) fn around<'a>(&'a self, path: &'a str, body: &'a [u8]) -> Publication<'a> {
        let args = &self.args;
        let mut message = if args.raw { Publication::raw(path, body) } else { Publication::xml(path, body) };
        message = args.headers.iter().fold(message, |message, header| message.header(&header.name, header.value()));
        message = args.content_type.iter().fold(message, |message, media_type| message.content_type(media_type));
        message = args.parent.iter().fold(message, |message, id| message.parent(id));
        message = args.priority.into_iter().fold(message, Publication::priority);
        message = args.time.into_iter().fold(message, Publication::time);
        self.attachments.iter().fold(message, |message, file| message.attach(&file.name, file.media_type, &file.bytes))
    }
}
