//! The services that shape a subscription.
