//! The bodies of `pub` that are too large to be held whole.

use std::io::{self, Cursor, Read};
use std::sync::Mutex;

use tidings_client::{Stage, Upload};
use tidings_wire::units::show_size;

use super::bodies::{Content, Origin};
use crate::console::Progress;
use crate::inputs::Input;

/// Reads the input if it has at most `largest` bytes, and otherwise leaves that to the SDK.
pub(super) fn read(input: &Input, largest: usize) -> io::Result<Content> {
    if !input.is_stdin() && input.path.metadata().is_ok_and(|file| file.is_file() && file.len() > largest as u64) {
        return Ok(Content::Large(Upload::file(&input.path)));
    }
    let (mut rest, mut start) = (input.open()?, Vec::new());
    let is_whole = rest.by_ref().take(largest as u64 + 1).read_to_end(&mut start)? <= largest;
    Ok(if is_whole { Content::Whole(start) } else { Content::Large(Upload::stream(Cursor::new(start).chain(rest))) })
}

/// Gives each stage of the upload a bar, and says so if the topic has some of the body already.
pub(super) fn with_progress(upload: Upload, origin: &Origin) -> Upload {
    let (name, shown) = (origin.to_string(), Mutex::new(None::<(Stage, Progress)>));
    upload.on_progress(move |stage, done, total| {
        let Ok(mut shown) = shown.lock() else { return };
        shown.take_if(|(earlier, _)| *earlier != stage);
        let (_, bar) = shown.get_or_insert_with(|| {
            let bar = Progress::of_bytes(match stage {
                Stage::Reading => "read",
                Stage::Checking => "checked",
                _ => "sent",
            });
            if stage == Stage::Sending && done > 0 {
                bar.say(format_args!("note: {name}: resuming after {}", show_size(done)));
            }
            (stage, bar)
        });
        bar.set(done, total);
    })
}
