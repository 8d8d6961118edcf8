//! Who may declare, see and change duties, and choose where webhooks may go.

use tidings_wire::admin::{DurableOptions, Request};
use tidings_wire::{Pattern, Refusal, Scope};

use super::{Standing, denied};
use crate::directory::Directory;

impl Standing {
    /// Refuses what its role rules out, whichever duty that is about.
    pub(crate) fn permit_duties(&self, request: &Request) -> Result<(), Refusal> {
        use Request::*;
        let deed = match request {
            _ if self.kind.is_none() => {
                return Err(denied(
                    "this is only an invitation; make an identity of it with `tidings identity accept`",
                ));
            }
            _ if self.rights.is_top_admin() => return Ok(()),
            CreateWebhook { .. } | SetWebhook { .. } | DeleteWebhook { .. } => return Ok(()),
            ShowWebhook { .. } | ListWebhooks { .. } | ListDestinations => return Ok(()),
            ShowBridge { .. } | ListBridges { .. } | ReportBridge { .. } => return Ok(()),
            CreateSoapProxy { .. } | SetSoapProxy { .. } | DeleteSoap { .. } => return Ok(()),
            ShowSoap { .. } | ListSoap { .. } => return Ok(()),
            AllowDestination { .. } | DisallowDestination { .. } => "choose where webhooks may go",
            // They make the broker read files, and call other machines.
            _ => "declare, change or delete bridges",
        };
        Err(denied(format_args!("only a top admin may {deed}, and `{}` is none", self.name)))
    }

    /// Whether it may see and delete a duty that has this owner.
    pub(crate) fn oversees(&self, owner: Option<&str>) -> bool {
        self.rights.is_top_admin() || owner == Some(self.name.as_str())
    }

    /// Checks the durable that is to feed a duty of `owner`, and returns its scope, which is the owner's whoever asks.
    pub(crate) fn feed_scope(
        &self,
        directory: &Directory,
        owner: &str,
        pattern: &Pattern,
        options: &DurableOptions,
    ) -> Result<Option<Box<Scope>>, Refusal> {
        // A grant on dead letters shows only those whose origins are granted too.
        if owner != self.name && !matches!(self.scope(pattern), Ok(None)) {
            return Err(denied(format_args!(
                "whoever changes what `{owner}` has declared could send its messages anywhere, and `{}` has no grant to \
                 subscribe to all that `{pattern}` can hold",
                self.name
            )));
        }
        let owner = directory.guard()?.standing_of(owner);
        owner.check_dead_letters(directory, options)?;
        owner.scope(pattern)
    }

    /// A durable's counts tell which messages match its filters, even after its owner's grant has ended.
    pub(crate) fn may_count(&self, directory: &Directory, stored: &str) -> bool {
        directory.durable(stored).is_ok_and(|durable| !self.has_outlived(stored, &durable))
    }
}
