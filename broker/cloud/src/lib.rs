//! Makes several Tidings brokers act as one.
