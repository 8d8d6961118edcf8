//! What the gateways of Tidings share.
