//! A SOAP request that has been read, and which operation it asks for.

use std::sync::Arc;

use crate::addressing::{Addressing, Faults, Wsa};
use crate::envelope::{Envelope, Fault, Outgoing};
use crate::security::Unsigned;
use crate::wsdl::Operation;
use crate::xml::{Element, Xml};

pub(crate) struct Request {
    pub(crate) envelope: Envelope,
    pub(crate) addressing: Option<Addressing>,
    unsigned: Unsigned,
}

impl Request {
    pub(crate) fn new(envelope: Envelope) -> Arc<Self> {
        Self::secured(envelope, Unsigned::default())
    }

    pub(crate) fn secured(envelope: Envelope, unsigned: Unsigned) -> Arc<Self> {
        Arc::new(Self { addressing: Addressing::of(&envelope), envelope, unsigned })
    }

    /// Its version of WS-Addressing, if it uses that.
    pub(crate) fn wsa(&self) -> Option<Wsa> {
        self.addressing.as_ref().map(|addressing| addressing.wsa)
    }

    /// A signed message has one only if that is signed too.
    pub(crate) fn id(&self) -> Option<&str> {
        self.addressing.as_ref()?.id.as_deref().filter(|_| !self.unsigned.id)
    }

    /// By WS-Addressing, or else by HTTP. A signed message has one only if that is signed too.
    pub(crate) fn action(&self) -> Option<&str> {
        let addressed = self.addressing.as_ref().map(|addressing| &*addressing.action);
        addressed.or(self.envelope.http_action.as_deref()).filter(|_| !self.unsigned.action)
    }

    pub(crate) fn addressing_faults(&self) -> Faults {
        Faults(self.envelope.soap(), self.wsa().unwrap_or(Wsa::V2005))
    }

    /// The one of these operations that its Body asks for, and the element that does so.
    pub(crate) fn operation<'o>(
        &self,
        offered: impl IntoIterator<Item = &'o Operation, IntoIter: Clone>,
    ) -> Result<(&'o Operation, Element<'_>), Fault> {
        let (offered, payload) = (offered.into_iter(), self.envelope.payload());
        let found = payload.and_then(|it| Some((offered.clone().find(|operation| operation.is_asked_by(it))?, it)));
        let Some((operation, payload)) = found else {
            let mut names: Vec<_> = offered.map(|operation| operation.name).collect();
            names.sort_unstable();
            names.dedup();
            let asked = payload.map_or_else(|| "an empty Body".to_owned(), |it| it.to_string());
            return Err(self.unsupported(format_args!("this endpoint takes {}, and not {asked}", names.join(", "))));
        };
        if self.addressing.as_ref().is_some_and(|addressing| !operation.takes_action(&addressing.action)) {
            return Err(self.unsupported(format_args!("the action for {payload} is {}", operation.action)));
        }
        operation.reply.map_or(Ok(()), |_| self.check_repliable())?;
        Ok((operation, payload))
    }

    /// Refuses a request that is to get a reply, unless that can say what it answers.
    pub(crate) fn check_repliable(&self) -> Result<(), Fault> {
        match self.addressing.as_ref().is_some_and(Addressing::lacks_id_for_reply) {
            true => Err(self.addressing_faults().missing_header("MessageID", "the reply has to relate to it")),
            false => Ok(()),
        }
    }

    fn unsupported(&self, reason: std::fmt::Arguments<'_>) -> Fault {
        match &self.addressing {
            Some(addressing) => self.addressing_faults().unsupported_action(&addressing.action, reason),
            None => Fault::sender(reason),
        }
    }

    /// The operation's reply, whose element `fill` fills.
    pub(crate) fn reply(&self, operation: &Operation, fill: impl FnOnce(&mut Xml)) -> Outgoing {
        let (element, action) = operation.reply.map_or((None, ""), |reply| (reply.element, reply.action));
        let body = element.map(|name| Xml::of(operation.namespace, name, fill));
        // A toolkit that knows the operation in another port type expects the reply's action in that too.
        let foreign =
            self.addressing.as_ref().filter(|it| it.action != operation.action && action.ends_with("Response"));
        let stem = foreign.and_then(|it| it.action.strip_suffix("Request"));
        let action = stem.map_or_else(|| action.to_owned(), |stem| format!("{stem}Response"));
        Outgoing::new(self.envelope.soap(), action, body.unwrap_or_default())
    }

    /// Does work whose length follows that of the request, on another thread if that is large.
    pub(crate) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        if self.envelope.is_small() {
            return work(self);
        }
        let request = self.clone();
        tokio::task::spawn_blocking(move || work(&request)).await?
    }
}
