//! `tidings whoami`

use tidings_client::keys::Profile;

use super::grant::describe;
use super::identity::show_quota;
use crate::args::Connection;
use crate::listing::{Format, Listed, joined, word};

const EXAMPLES: &str = "\
Examples:
  tidings whoami --identity acme.identity
  tidings whoami --json

The answer is signed by the KMC, and a broker gives it while the KMC is down.";

/// Show the identity in use, with its teams, grants and keys
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    Ok(args.format.show(&args.connection.open("whoami").await?.keys().whoami().await?)?)
}

impl Listed for Profile {
    const COLUMNS: &[&str] = &["name", "kind", "teams"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let mut fields = vec![
            ("name", self.name.clone()),
            ("kind", word(self.kind)),
            ("public-key", self.key.to_string()),
            ("teams", joined(&self.teams)),
            ("quota", show_quota(&self.quota)),
            ("keys", joined(&self.keys)),
        ];
        fields.extend(self.grants.iter().map(|grant| {
            let team = if grant.holder == self.name { String::new() } else { format!(", through {}", grant.holder) };
            ("grant", describe(grant) + &team)
        }));
        fields
    }
}
