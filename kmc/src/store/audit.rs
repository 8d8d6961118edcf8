//! The audit log. Its records are plain JSON, so that SQL can search them, and each has a MAC under the master key.

use std::collections::BTreeMap;

use tidings_trust::AuditRecord;
use tidings_wire::Timestamp;

use super::sql::{Row, Value};
use super::{Writer, only};
use crate::cipher::Cipher;
use crate::{Error, limits, machine};

pub(super) const READ_PAGE: &str = "SELECT id, record, mac FROM kmc_audit WHERE id > $1 ORDER BY id LIMIT $2";

/// Which records an asker may read.
pub(crate) enum Scope {
    All,
    Topics(Vec<String>),
}

impl Writer {
    pub(crate) async fn append(&mut self, records: Vec<AuditRecord>) -> Result<(), Error> {
        if records.is_empty() {
            return Ok(());
        }
        let last = only(&self.sql.run("SELECT coalesce(max(id), 0) FROM kmc_audit", &[]).await?)?.number(0)?;
        for (id, mut record) in (last + 1..).zip(records) {
            record.id = id;
            self.insert(&record).await?;
            if record.refused {
                let trim = "DELETE FROM kmc_audit WHERE refused = $1 AND id <
                            (SELECT id FROM kmc_audit WHERE refused = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)";
                self.sql
                    .run(trim, &[Value::Bytes(record.actor.as_bytes()), (limits::REFUSALS_EACH - 1).into()])
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn insert(&mut self, record: &AuditRecord) -> Result<(), Error> {
        let json = serde_json::to_vec(record).expect("it has no map");
        let mac = mac(&self.master, record.id, &json);
        let row = [
            record.id.into(),
            Value::Bytes(record.topic.as_deref().unwrap_or_default().as_bytes()),
            Value::Bytes(if record.refused { record.actor.as_bytes() } else { b"" }),
            Value::Bytes(&json),
            Value::Bytes(mac.as_bytes()),
        ];
        self.sql.run("INSERT INTO kmc_audit VALUES ($1, $2, $3, $4, $5)", &row).await.map(drop)
    }

    pub(crate) async fn audit_page(&mut self, scope: &Scope, after: u64) -> Result<Vec<AuditRecord>, Error> {
        let (after, most) = (after.into(), (limits::PAGE as u64).into());
        let Scope::Topics(topics) = scope else {
            return self.sql.run(READ_PAGE, &[after, most]).await?.iter().map(|row| read(&self.master, row)).collect();
        };
        let mut page = BTreeMap::new();
        for topic in topics {
            let of_topic = "SELECT id, record, mac FROM kmc_audit WHERE topic = $3 AND id > $1 ORDER BY id LIMIT $2";
            for row in self.sql.run(of_topic, &[after, most, Value::Bytes(topic.as_bytes())]).await? {
                // The column is only an index: the record itself says whom it concerns.
                let record = read(&self.master, &row)?;
                page.extend((record.topic.as_ref() == Some(topic)).then_some((record.id, record)));
            }
            while page.len() > limits::PAGE {
                page.pop_last();
            }
        }
        Ok(page.into_values().collect())
    }
}

/// One that has been altered is replaced by a record that says so.
pub(super) fn read(master: &Cipher, row: &Row) -> Result<AuditRecord, Error> {
    let (id, json) = (row.number(0)?, row.bytes(1)?);
    let sound = (mac(master, id, json) == *row.bytes(2)?).then(|| serde_json::from_slice(json).ok()).flatten();
    Ok(sound.unwrap_or_else(|| {
        let detail = "this record is damaged, or was written without the master key".to_owned();
        let mut damaged = machine::event("damaged", detail, Timestamp::default());
        damaged.id = id;
        damaged
    }))
}

fn mac(master: &Cipher, id: u64, json: &[u8]) -> blake3::Hash {
    master.authenticator("audit 1").update(&id.to_le_bytes()).update(json).finalize()
}
