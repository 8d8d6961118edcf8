//! Only some nodes of each document.

use std::time::Instant;

use tidings_filter::{Field, SelectionForm, Verdict};
use tidings_wire::units::show_size;
use tidings_wire::{Filters, Limits, Refusal};

use crate::reading::{Body, BodyReader, FRAGMENT, TEXT, XML, fail_large};
use crate::{Event, Service};

pub(crate) struct Select {
    xpath: Field,
    reader: BodyReader,
}

impl Select {
    pub(crate) fn new(xpath: &str, filters: &Filters, limits: &Limits) -> Result<Self, Refusal> {
        Ok(Self { xpath: Field::compile_beside(xpath, filters, limits)?, reader: BodyReader::new(limits) })
    }
}

impl Service for Select {
    fn take(&mut self, mut event: Event, _: Instant) -> Option<Event> {
        if event.record().is_opaque() {
            event.fail("nothing can be selected from it here, since it is sealed");
            return None;
        }
        let selection = self.reader.read(event.body(), |body, limits| match body {
            Body::Xml(document) => self.xpath.select(document, limits).map_err(|verdict| reason(verdict, limits)),
            Body::Text(_, cause) | Body::Binary(cause) => Err(format!("nothing can be selected from it: {cause}")),
        });
        let selection = match selection {
            Ok(selection) => selection,
            Err(reason) => {
                event.fail(reason);
                return None;
            }
        };
        let content_type = match selection.form {
            SelectionForm::Document => XML,
            SelectionForm::Fragment => FRAGMENT,
            SelectionForm::Text => TEXT,
        };
        event.rewrite(&selection.text, content_type);
        event.selected = Some(selection.ends.into());
        Some(event)
    }

    fn take_large(&mut self, event: Event, _: Instant) -> Option<Event> {
        fail_large(event, "nothing can be selected from it", self.reader.limits())
    }
}

fn reason(verdict: Verdict, limits: &Limits) -> String {
    if verdict == Verdict::OutOfFuel {
        return "selecting from it takes more than limits.filter_fuel; simplify the XPath".into();
    }
    let limit = show_size(limits.message_size as u64);
    format!("what is selected from it has more than {limit} (limits.message_size); select less")
}
