//! What the system says of a process's memory.

/// The most that it has had resident, where the system tells and while it runs.
pub(crate) fn peak_mebibytes(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10)
}
