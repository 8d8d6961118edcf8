//! The petitions that have been answered lately, so that none takes effect twice.

use tidings_trust::Petition;
use tidings_wire::{PublicKey, Signed, Timestamp};

use super::sql::Value;
use super::{Writer, only, time};
use crate::{Error, limits};

pub(crate) enum Novelty {
    New {
        /// The asker's petitions that have been carried out lately.
        obeyed: u64,
    },
    /// With its reply, if that was kept.
    Repeated(Option<Signed>),
    /// It is from before what is remembered.
    Unknowable,
}

impl Writer {
    pub(crate) async fn novelty(
        &mut self,
        asker: &PublicKey,
        petition: &Petition,
        now: Timestamp,
    ) -> Result<Novelty, Error> {
        // Twice the time for which they are obeyed, since the clocks of other processes may differ.
        self.sql.run("DELETE FROM kmc_nonces WHERE made < $1", &[time(now.before(2 * limits::CLOCK_SKEW))]).await?;
        let key = [Value::Bytes(&asker.0), Value::Bytes(&petition.nonce.0)];
        if let Some(row) =
            self.sql.run("SELECT reply FROM kmc_nonces WHERE asker = $1 AND nonce = $2", &key).await?.first()
        {
            let reply = self.master.open(&place(asker, petition), row.bytes(0)?);
            return Ok(Novelty::Repeated(reply.and_then(|reply| serde_json::from_slice(&reply).ok())));
        }
        let summary = "SELECT count(*), coalesce(min(made), 0), count(CASE WHEN length(reply) > 0 THEN 1 END),
                       (SELECT max(restored) FROM kmc_head) FROM kmc_nonces WHERE asker = $1";
        let rows = self.sql.run(summary, &key[..1]).await?;
        let (row, made) = (only(&rows)?, petition.time.as_micros());
        if (row.number(0)? >= limits::NONCES_EACH && made <= row.integer(1)?) || made < row.integer(3)? {
            return Ok(Novelty::Unknowable);
        }
        Ok(Novelty::New { obeyed: row.number(2)? })
    }

    pub(crate) async fn remember(
        &mut self,
        asker: &PublicKey,
        petition: &Petition,
        reply: Option<&Signed>,
    ) -> Result<(), Error> {
        let json = reply.map(|reply| serde_json::to_vec(reply).expect("it has no map"));
        let reply = json.map(|json| self.master.seal(&place(asker, petition), &json)).unwrap_or_default();
        let row = [Value::Bytes(&asker.0), Value::Bytes(&petition.nonce.0), time(petition.time), Value::Bytes(&reply)];
        self.sql.run("INSERT INTO kmc_nonces VALUES ($1, $2, $3, $4)", &row).await?;
        let trim = "DELETE FROM kmc_nonces WHERE asker = $1 AND made <
                    (SELECT made FROM kmc_nonces WHERE asker = $1 ORDER BY made DESC LIMIT 1 OFFSET $2)";
        self.sql.run(trim, &[row[0], (limits::NONCES_EACH - 1).into()]).await.map(drop)
    }
}

fn place(asker: &PublicKey, petition: &Petition) -> String {
    format!("reply 1 {asker} {}", petition.nonce)
}
