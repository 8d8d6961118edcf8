//! The AMQP 1.0 gateway of Tidings.
