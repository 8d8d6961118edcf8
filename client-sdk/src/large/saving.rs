//! Writes a large message's body to a file: whole or not at all, and going on from where an earlier attempt ended.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tidings_services::fragments::Joiner;
use tokio::sync::mpsc;

use super::download::Download;
use super::{Large, off_thread};
use crate::Error;

/// Fragments that may wait for the thread that verifies and writes them.
const QUEUED: usize = 4;

/// A file that holds the pieces which its joiner has had.
struct Partial {
    file: File,
    joiner: Joiner,
}

impl Large {
    /// Makes its body the file `path`, which appears only once it is whole, verified and synced. `progress` is told how
    /// many bytes there are so far.
    ///
    /// Meanwhile they are in a hidden file beside it, from which a later call goes on, in any process. A file that exists
    /// is left as it is, and must hold the same.
    pub async fn save(&self, path: impl AsRef<Path>, mut progress: impl FnMut(u64)) -> Result<(), Error> {
        let (_lease, target) = (self.lease(), path.as_ref());
        let part = target.with_file_name(format!(".part-{:016x}", self.0.manifest.transfer));
        let mut may_resume = true;
        loop {
            let (large, paths) = (self.clone(), (target.to_owned(), part.clone()));
            let Some(partial) = off_thread(move || large.take_up(&paths.0, &paths.1, may_resume)).await? else {
                return Ok(());
            };
            may_resume = partial.joiner.next_number() > 0;
            let (filled, target, part) =
                (self.fill(partial, target, &mut progress).await, target.to_owned(), part.clone());
            match filled {
                Ok(file) => {
                    return off_thread(move || put_in_place(&file, &part, &target).map_err(unwritable(&target))).await;
                }
                // What was kept may not have survived a loss of power.
                Err(Error::Corrupt(_)) if may_resume => may_resume = false,
                Err(error @ (Error::Corrupt(_) | Error::Gone(_))) => {
                    let _ = off_thread(move || fs::remove_file(&part).map_err(unwritable(&part))).await;
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Its body, whole and verified, in a file without a name in the system's folder for temporary files.
    pub async fn to_temporary_file(&self, mut progress: impl FnMut(u64)) -> Result<File, Error> {
        let (folder, joiner) = (std::env::temp_dir(), self.joiner()?);
        let failed = unwritable(&folder);
        let file = off_thread(move || tempfile::tempfile().map_err(failed)).await?;
        let mut file = self.fill(Partial { file, joiner }, &folder, &mut progress).await?;
        file.rewind().map_err(unwritable(&folder))?;
        Ok(file)
    }

    /// `None` if the body is at `target` already. Blocks.
    fn take_up(&self, target: &Path, part: &Path, may_resume: bool) -> Result<Option<Partial>, Error> {
        let mut file = open_locked(part).map_err(unwritable(target))?;
        if let Ok(mut existing) = File::open(target) {
            let _ = fs::remove_file(part);
            let joiner = self.recall(&mut existing, u64::MAX, target)?;
            let is_same = joiner.is_complete() && existing.metadata().is_ok_and(|it| it.len() == self.size());
            let taken = io::Error::other("it exists with other content; move it away, or save elsewhere");
            return if is_same { Ok(None) } else { Err(unwritable(target)(taken)) };
        }
        // The last piece is always fetched, so that the whole is verified in one place.
        let joiner =
            self.recall(&mut file, if may_resume { self.0.manifest.fragments().saturating_sub(1) } else { 0 }, target)?;
        let (kept, _) = joiner.next_piece();
        file.set_len(kept).and_then(|()| file.seek(SeekFrom::Start(kept))).map_err(unwritable(target))?;
        Ok(Some(Partial { file, joiner }))
    }

    /// A joiner that has had up to `most` whole pieces from the file. Blocks.
    fn recall(&self, file: &mut File, most: u64, target: &Path) -> Result<Joiner, Error> {
        let (mut joiner, mut piece) = (self.joiner()?, Vec::new());
        while joiner.next_number() < most {
            piece.clear();
            Read::take(&mut *file, joiner.next_piece().1 as u64).read_to_end(&mut piece).map_err(unwritable(target))?;
            if joiner.recall(&piece).is_err() {
                break;
            }
        }
        Ok(joiner)
    }

    async fn fill(&self, partial: Partial, target: &Path, progress: &mut impl FnMut(u64)) -> Result<File, Error> {
        let (Partial { mut file, mut joiner }, manifest) = (partial, self.0.manifest);
        progress(joiner.next_piece().0);
        let numbers = joiner.next_number()..manifest.fragments();
        let mut download = Download::open(self, numbers.start).await?;
        let (fetched, mut unwritten) = mpsc::channel(QUEUED);
        let (large, target) = (self.clone(), target.to_owned());
        let written = off_thread(move || {
            while let Some((fragment, body)) = unwritten.blocking_recv() {
                let piece = joiner.join(fragment, body).map_err(|flaw| large.corrupt(flaw))?;
                file.write_all(&piece).map_err(unwritable(&target))?;
            }
            Ok(file)
        });
        let fetching = async move {
            for number in numbers {
                if fetched.send(download.next().await?).await.is_err() {
                    break;
                }
                progress(manifest.size.min((number + 1) * u64::from(manifest.fragment_size)));
            }
            Ok::<_, Error>(())
        };
        let fetched = fetching.await;
        written.await.and_then(|file| fetched.map(|()| file))
    }
}

/// Waits while another process writes it, as a second member of a group may after a redelivery.
fn open_locked(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        let locked = file.metadata()?.ino();
        // That process may have renamed it.
        if fs::metadata(path).is_ok_and(|named| named.ino() == locked) {
            return Ok(file);
        }
    }
}

fn put_in_place(file: &File, part: &Path, target: &Path) -> io::Result<()> {
    file.sync_data()?;
    fs::rename(part, target)?;
    File::open(target.parent().filter(|folder| *folder != "").unwrap_or(Path::new(".")))?.sync_all()
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |cause| Error::File(format!("cannot write {path:?}: {cause}"))
}
