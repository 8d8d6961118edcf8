//! A backup: one file of JSON lines, the same for either database.
//!
//! ```text
//! {"tidings_kmc_backup": 1, "version": …, "enforced": …, "secrets": "…", "state": "…"}
//! {"audit": {…}}    for each record
//! {"end": "…"}      a MAC of all the lines before, under the master key
//! ```

use std::io;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tidings_trust::AuditRecord;
use tidings_wire::{Octets, Timestamp};
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};

use super::{Store, audit, only, open_keys, open_state};
use crate::error::{Error, off_thread};
use crate::machine::{self, Machine};

const FORMAT: u64 = 1;
const PLACE: &str = "backup 1";
const RECORDS_AT_ONCE: u64 = 1024;
const LONGEST_LINE: u64 = 256 << 20;
const DAMAGED: Error = Error::Damaged("the backup");

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Opening {
    tidings_kmc_backup: u64,
    version: u64,
    enforced: Option<u64>,
    secrets: String,
    state: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Audit(AuditRecord),
    End(Octets<32>),
}

struct Output<'a> {
    path: &'a Path,
    file: BufWriter<File>,
    mac: blake3::Hasher,
}

impl Output<'_> {
    async fn line(&mut self, value: &impl Serialize) -> Result<(), Error> {
        let mut line = serde_json::to_vec(value).expect("it has no map");
        line.push(b'\n');
        self.mac.update(&line);
        self.file.write_all(&line).await.map_err(Error::file(self.path))
    }
}

impl Store {
    /// Writes a new file, whole or not at all, and gives the version of its policy.
    pub(crate) async fn backup(&self, path: &Path) -> Result<u64, Error> {
        let machine = Machine::new(self.keys().await?);
        let mut sql = self.pool.snapshot().await?;
        let rows = sql.run("SELECT version, enforced, secrets, state FROM kmc_head, kmc_state", &[]).await?;
        let master = self.master.clone();
        let opening = off_thread(move || {
            let row = only(&rows)?;
            // A backup that cannot be restored is worse than an error.
            let version = open_state(&master, &machine, row.number(0)?, row.bytes(3)?)?.version();
            let (secrets, state) = (STANDARD.encode(row.bytes(2)?), STANDARD.encode(row.bytes(3)?));
            Ok(Opening {
                tidings_kmc_backup: FORMAT,
                version,
                enforced: row.integer(1)?.try_into().ok(),
                secrets,
                state,
            })
        })
        .await?;

        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")).to_owned();
        let place = folder.clone();
        let (file, name) =
            off_thread(move || NamedTempFile::new_in(&place).map_err(Error::file(&place))).await?.into_parts();
        let mut out =
            Output { path, file: BufWriter::new(File::from_std(file)), mac: self.master.authenticator(PLACE) };
        out.line(&opening).await?;
        let mut last = 0;
        while let page @ [.., _] = &sql.run(audit::READ_PAGE, &[last.into(), RECORDS_AT_ONCE.into()]).await?[..] {
            for row in page {
                last = row.number(0)?;
                out.line(&Line::Audit(audit::read(&self.master, row)?)).await?;
            }
        }
        out.line(&Line::End(Octets(out.mac.finalize().into()))).await?;
        out.file.flush().await.map_err(Error::file(path))?;

        let (file, path) = (out.file.into_inner().into_std().await, path.to_owned());
        off_thread(move || {
            let finish = || {
                file.sync_all()?;
                name.persist_noclobber(&path)?;
                std::fs::File::open(folder)?.sync_all()
            };
            finish().map(|()| opening.version).map_err(Error::file(&path))
        })
        .await
    }

    /// Fills an empty database, wholly or not at all, and gives the version of its policy.
    pub(crate) async fn restore(&self, path: &Path, now: Timestamp) -> Result<u64, Error> {
        let mut file = BufReader::new(File::open(path).await.map_err(Error::file(path))?);
        let mut next_line = async || {
            let mut line = Vec::new();
            (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut line).await.map(|_| line).map_err(Error::file(path))
        };
        let (line, mut mac) = (next_line().await?, self.master.authenticator(PLACE));
        mac.update(&line);
        let opening: Opening = serde_json::from_slice(&line).unwrap_or_default();
        match opening.tidings_kmc_backup {
            FORMAT => {}
            0 => return Err(Error::file(path)(io::Error::other("this is not what `tidings kmc backup` writes"))),
            format => return Err(Error::Format { what: "the backup", format }),
        }
        let (Ok(secrets), Ok(sealed)) = (STANDARD.decode(&opening.secrets), STANDARD.decode(&opening.state)) else {
            return Err(DAMAGED);
        };
        let machine = Arc::new(Machine::new(open_keys(&self.master, &secrets)?));

        let mut writer = self.write().await?;
        writer.make_tables(&secrets).await?;
        writer.put_state(opening.version, &sealed).await?;
        writer
            .load(&machine)
            .await
            .map_err(|cause| if matches!(cause, Error::Damaged(_)) { DAMAGED } else { cause })?;
        let mut last = 0;
        loop {
            let line = next_line().await?;
            match serde_json::from_slice(&line) {
                Ok(Line::Audit(record)) if record.id > last => {
                    last = record.id;
                    writer.insert(&record).await?;
                }
                Ok(Line::End(end)) if mac.finalize() == end.0 => break,
                _ => return Err(DAMAGED),
            }
            mac.update(&line);
        }
        if let Some(version) = opening.enforced {
            writer.set_enforced(version).await?;
        }
        writer.mark_restored(now).await?;
        writer
            .append(vec![machine::event("restore", format!("from a backup of policy {}", opening.version), now)])
            .await?;
        writer.commit().await.map(|head| head.version)
    }
}
