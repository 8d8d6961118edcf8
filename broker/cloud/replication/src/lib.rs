//! Keeps the logs of Tidings topics on several brokers.
