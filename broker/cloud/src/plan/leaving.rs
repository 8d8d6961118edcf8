//! Whether a broker may leave.

use tidings_core::cloud::Placed;
use tidings_wire::admin::{BrokerId, Storage};
use tidings_wire::{Code, Refusal};

use super::Roster;

/// Topics that a refusal names.
const NAMED: usize = 5;

impl Roster<'_> {
    /// Refuses, with the cause, unless all that `leaver` keeps can move to other brokers.
    pub fn check_leave<'a>(&self, leaver: BrokerId, logs: impl IntoIterator<Item = Placed<'a>>) -> Result<(), Refusal> {
        let name = self.name(leaver);
        let refuse = |cause: String| Err(Refusal::new(Code::Conflict, format_args!("`{name}` cannot leave: {cause}")));
        if !self.present.contains_key(&leaver) {
            return refuse("it cannot be reached; start it, or if it is gone for good, add --force".to_owned());
        }
        let staying = self.keepers().filter(|&id| id != leaver).count();
        if staying == 0 {
            return refuse("it is the last broker that keeps topics; just stop it".to_owned());
        }
        let kept = logs.into_iter().filter(|log| log.log.is_topic() && log.placement.brokers.contains(&leaver));
        let (on_disk, in_memory): (Vec<_>, Vec<_>) = kept.partition(|log| log.storage == Storage::Disk);
        if !in_memory.is_empty() {
            return refuse(format!("memory topics cannot move ({}); delete them first", names(&in_memory)));
        }
        let archived: Vec<_> = on_disk.iter().copied().filter(|log| log.has_archive_file).collect();
        if !archived.is_empty() {
            return refuse(format!(
                "SQLite archives cannot move ({}); save the files, and stop archiving with `tidings topic set NAME --no-archive`",
                names(&archived)
            ));
        }
        let short: Vec<_> = on_disk.into_iter().filter(|log| usize::from(log.placement.replicas) > staying).collect();
        if !short.is_empty() {
            return refuse(format!(
                "too few brokers would stay for the replicas of {}; add a broker first, or lower their number with \
                 `tidings topic set NAME --replicas {staying}`",
                names(&short)
            ));
        }
        Ok(())
    }
}

fn names(logs: &[Placed<'_>]) -> String {
    let named = logs.iter().take(NAMED).map(|log| format!("`{}`", log.name)).collect::<Vec<_>>().join(", ");
    if logs.len() > NAMED { format!("{named} and {} more", logs.len() - NAMED) } else { named }
}
