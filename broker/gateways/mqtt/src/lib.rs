//! The MQTT gateway of Tidings.
