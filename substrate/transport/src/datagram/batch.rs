//! Datagrams that leave in one system call.

/// Just under what one IP packet holds, which is what the system is handed.
pub(super) const MOST_BYTES: usize = 65_000;
/// What Linux splits one call into.
const MOST_DATAGRAMS: usize = 64;

/// Datagrams for one address, end to end. All have the size of the first, but the last may be shorter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    stride: usize,
    count: usize,
}

impl Batch {
    /// Whether a datagram of `size` bytes may come next. An empty batch takes any.
    pub(crate) fn takes(&self, size: usize) -> bool {
        let is_even = self.bytes.len() == self.count * self.stride;
        let has_room = self.count < MOST_DATAGRAMS && self.bytes.len() + size <= MOST_BYTES;
        self.is_empty() || (is_even && has_room && size <= self.stride)
    }

    /// Adds what `write` appends as one datagram, and returns its size. Ask [`Batch::takes`] first.
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let size = self.bytes.len() - start;
        if self.is_empty() {
            self.stride = size;
        }
        debug_assert!(size > 0 && size <= self.stride && start == self.count * self.stride);
        self.count += 1;
        size
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Empties it, and keeps its memory.
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }

    /// All of the datagrams, end to end.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The size of each but the last.
    pub(crate) fn stride(&self) -> usize {
        self.stride.max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(sizes: impl IntoIterator<Item = usize>) -> usize {
        let mut batch = Batch::default();
        for size in sizes {
            if batch.takes(size) {
                batch.push(|out| out.resize(out.len() + size, 0));
            }
        }
        batch.count
    }

    #[test]
    fn a_batch_ends_where_the_system_could_not_split_it() {
        assert_eq!(filled([100, 101]), 1);
        assert_eq!(filled([100, 100, 99, 99]), 3);
        assert_eq!(filled([100; 99]), MOST_DATAGRAMS);
        assert_eq!(filled([1472; 99]), 44);
    }
}
