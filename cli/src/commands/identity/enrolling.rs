//! The commands that make secrets. Each is in its file before the KMC hears of it, so that none in force is lost.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use tidings_client::keys::{Anchor, Done, Keys, Kind, is_refusal};
use tidings_client::{Client, Code, Error, Identity, Timestamp};

use super::{Newcomer, in_use};
use crate::args::Connection;
use crate::console::{heed, printable, say};
use crate::failure::WrongCall;
use crate::listing::show_time;

const COMMAND: &str = "identity";

pub(super) async fn new(connection: &Connection, newcomer: &Newcomer, out: &Path) -> anyhow::Result<()> {
    let (name, admin) = (&newcomer.name, in_use(connection)?);
    let client = connection.open(COMMAND).await?;
    let keys = reach_kmc(&client).await?;
    let identity = Identity::generate(name, admin.anchor().clone()).with_urls(connection.urls(Some(admin)));
    save(&identity, out)?;
    let (public, broker) = (identity.public_half(), if newcomer.broker { " --broker" } else { "" });
    let remedy = format!("unless `tidings identity list` has it, run `tidings identity enrol {name} {public}{broker}`");
    let settled = settle(keys.enrol(name, public, newcomer.kind()).await, out, &remedy);
    warn_of_kmc_url(&client, newcomer.kind(), out);
    settled?;
    say(format_args!("enrolled {name}, whose identity is in {}", out.display()));
    Ok(())
}

pub(super) async fn invite(
    connection: &Connection,
    newcomer: &Newcomer,
    out: &Path,
    until: Timestamp,
) -> anyhow::Result<()> {
    let urls = connection.urls(Some(in_use(connection)?));
    let client = connection.open(COMMAND).await?;
    let keys = reach_kmc(&client).await?;
    let invitation = keys.draft_invitation(&newcomer.name)?.offering(newcomer.kind()).with_urls(urls);
    save(&invitation, out)?;
    let remedy = "remove it and invite again, which replaces it";
    let settled = settle(keys.invite(&invitation, newcomer.kind(), until).await, out, remedy);
    warn_of_kmc_url(&client, newcomer.kind(), out);
    settled?;
    let (name, urls, until, file) = (invitation.name(), invitation.urls().join(","), show_time(until), out.display());
    say(format_args!("invited {name} to {urls}, until {until}; hand {file} over privately"));
    Ok(())
}

pub(super) async fn accept(connection: &Connection, invite: &Path, out: &Path) -> anyhow::Result<()> {
    let invitation = Identity::load(invite).map_err(|cause| WrongCall(format!("cannot use the invitation {cause}")))?;
    if !invitation.is_invitation() {
        bail!(WrongCall(format!("{} is an identity already; use it with --identity", invite.display())));
    }
    if invitation.offered_kind() == Some(Kind::Broker) {
        bail!(WrongCall(format!(
            "{0} invites a broker, and is left unused; give it to that broker with `tidings serve --invite {0}`",
            invite.display()
        )));
    }
    if out.exists() {
        resume(connection, &invitation, out).await?;
    } else {
        let client = connection.open_as(COMMAND, &invitation).await?;
        let urls = connection.urls(Some(&invitation));
        let identity = Identity::generate(invitation.name(), invitation.anchor().clone()).with_urls(urls);
        save(&identity, out)?;
        let settled = settle(client.keys().accept(identity.public_half()).await, out, "run this command again");
        warn_of_kmc_url(&client, Kind::User, out);
        settled?;
    }
    say(format_args!("enrolled {}, whose identity is in {}", printable(invitation.name()), out.display()));
    Ok(())
}

/// Goes on with the keys of an earlier run. They may be in force, so their file stays whatever the answer is.
async fn resume(connection: &Connection, invitation: &Identity, out: &Path) -> anyhow::Result<()> {
    let is_heir = |it: &Identity| {
        !it.is_invitation() && it.name() == invitation.name() && it.anchor().kmc == invitation.anchor().kmc
    };
    let identity = Identity::load(out).ok().filter(is_heir).with_context(|| exists(out))?;
    let accepting =
        async { connection.open_as(COMMAND, invitation).await?.keys().accept(identity.public_half()).await };
    let proving = async { connection.open_as(COMMAND, &identity).await?.keys().whoami().await };
    if let Err(error) = accepting.await.map(heed) {
        // An invitation that was accepted is forgotten after a while.
        ensure!(is_refusal(&error) && proving.await.is_ok(), error);
    }
    Ok(())
}

pub(super) fn make(connection: &Connection, name: &str, anchor: &Path, out: &Path) -> anyhow::Result<()> {
    let anchor = Anchor::load(anchor).map_err(|cause| WrongCall(format!("cannot use the anchor {cause}")))?;
    let identity = Identity::generate(name, anchor).with_urls(connection.given_urls().unwrap_or_default());
    save(&identity, out)?;
    say(format_args!("made {}; give an admin its public half, for `tidings identity enrol {name}`", out.display()));
    Ok(writeln!(io::stdout(), "{}", identity.public_half())?)
}

/// Asks a harmless question first. An order that fails on the way leaves a doubt, and this leaves none.
async fn reach_kmc(client: &Client) -> anyhow::Result<Keys> {
    let keys = client.keys();
    match keys.requests().await {
        Err(Error::Refused(refusal)) if refusal.code == Code::Unavailable => {
            bail!("{refusal}\nNothing was done, and no file was written: run this command again when the KMC is back.")
        }
        _ => Ok(keys),
    }
}

fn warn_of_kmc_url(client: &Client, kind: Kind, file: &Path) {
    // A broker names at least itself.
    if kind == Kind::User && client.brokers().is_empty() && file.exists() {
        say(format_args!(
            "warning: {} holds the URL of the KMC, which carries no messages; to publish or subscribe, its owner will \
             need a broker's URL as --url",
            file.display()
        ));
    }
}

fn save(identity: &Identity, out: &Path) -> anyhow::Result<()> {
    match identity.save(out) {
        Err(error) if error.cause.kind() == io::ErrorKind::AlreadyExists => bail!(exists(out)),
        saved => saved.context("cannot write the keys"),
    }
}

fn exists(out: &Path) -> String {
    format!("{} exists, and may hold keys that are in use; give another --out", out.display())
}

/// Removes the file of keys that the KMC has refused, and keeps that of keys which it may have taken.
fn settle(answer: Result<Done, Error>, file: &Path, remedy: &str) -> anyhow::Result<()> {
    match answer.map(heed) {
        Ok(()) => Ok(()),
        Err(error) if is_recorded(&error) => {
            bail!("{error}\n{} is kept, and will work from then on: do not run this command again.", file.display())
        }
        Err(error) if is_refusal(&error) => {
            if let Err(cause) = std::fs::remove_file(file) {
                say(format_args!("warning: {} is of no use, and cannot be removed: {cause}", file.display()));
            }
            Err(error.into())
        }
        Err(error) => bail!("{error}\nThe KMC may have done it all the same, so {} is kept: {remedy}.", file.display()),
    }
}

/// Whether the KMC or a broker says that the order was obeyed, and has only yet to come into force.
fn is_recorded(error: &Error) -> bool {
    let openings = ["the change is recorded", "the KMC has recorded it"];
    matches!(error, Error::Refused(refusal) if openings.iter().any(|words| refusal.message.starts_with(words)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_kept_when_the_answer_is_lost() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lost = Err(Error::Interrupted("it was closed".to_owned()));

        let said = settle(lost, file.path(), "ask again").unwrap_err().to_string();

        assert!(said.contains("may have done it") && said.ends_with("is kept: ask again."), "{said}");
        assert!(file.path().exists());
    }
}
