//! Test hosts in network namespaces, joined by wires that lose, repeat, reorder and delay.
