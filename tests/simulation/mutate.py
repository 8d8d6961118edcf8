#!/usr/bin/env python3
"""Plants bugs in a copy of the source, one at a time, and fails unless the simulation catches each.

Give the names of some to try only those. The copy and its build are kept in target/mutants.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "target/mutants"
SEEDS = 3000
REPLICATION = "broker/cloud/replication/src"
ROUTING = "broker/cloud/routing/src"

# Each names a file, some text that is in it once, and what takes that text's place.
MUTATIONS = {
    "answer-before-write": (f"{REPLICATION}/member/mod.rs", "!(self.is_stored() || self.leads())", "false"),
    "report-uncommitted": (
        f"{REPLICATION}/member/report.rs",
        "self.released.min(self.applied())",
        "if self.leads() { self.raft.raft_log.persisted } else { self.released.min(self.applied()) }",
    ),
    "all-means-majority": (f"{REPLICATION}/member/lead.rs", "filter(|_| self.acks_all(scene))", "filter(|_| false)"),
    "lead-before-reports": (f"{REPLICATION}/member/report.rs", "&& is_informed &&", "&&"),
    "no-jump-at-recovery": (f"{REPLICATION}/member/birth.rs", "plan.generation > 0 && (", "false && ("),
    "line-skips-a-gap": (f"{ROUTING}/machine/stream.rs", "sequence == self.next;", "sequence >= self.next;"),
    "no-probe": (
        f"{ROUTING}/machine/stream.rs",
        "self.probe_at) = (true, 0, None)",
        "self.probe_at) = (false, 0, None)",
    ),
}


def copy_source():
    """Leaves alone the files that are the same, so that little is built again."""
    names = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "-z"], cwd=ROOT, text=True)
    for name in names.split("\0"):
        source, copy = ROOT / name, COPY / name
        if source.is_file() and not (copy.exists() and copy.read_bytes() == source.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())


def first_failure(path, old, new):
    """The seed and the kind of failure, or None if every seed passes."""
    sound = path.read_text()
    if sound.count(old) != 1:
        sys.exit(f"{path} no longer has `{old}` exactly once; bring MUTATIONS up to date")
    path.write_text(sound.replace(old, new))
    try:
        environment = {**os.environ, "CARGO_TARGET_DIR": str(COPY / "target"), "RUSTFLAGS": "--cap-lints allow"}
        subprocess.run(["cargo", "build", "--quiet", "-p", "tidings-simulation"], cwd=COPY, env=environment, check=True)
    finally:
        path.write_text(sound)
    sweep = [COPY / "target/debug/simulate", "sweep", "--seeds", str(SEEDS), "--failures", "1"]
    output = subprocess.run(sweep, capture_output=True, text=True, check=False).stdout
    return re.search(r"^seed (\d+) failed at \S+ ([^:]+)", output, re.MULTILINE)


def main():
    names = sys.argv[1:] or list(MUTATIONS)
    if unknown := set(names) - set(MUTATIONS):
        sys.exit(f"there is no mutation {', '.join(sorted(unknown))}; choose from {', '.join(MUTATIONS)}")
    copy_source()
    missed = 0
    for name in names:
        file, old, new = MUTATIONS[name]
        failure = first_failure(COPY / file, old, new)
        missed += failure is None
        verdict = f"caught by seed {failure[1]} as {failure[2]}" if failure else f"MISSED by {SEEDS} seeds"
        print(f"{name}: {verdict}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
