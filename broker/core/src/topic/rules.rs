//! What a topic's definition asks of it, ready to use.

use std::sync::Arc;

use tidings_schemas::Schema;

use crate::archive::Archive;

#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// With its version.
    pub(crate) schema: Option<(u32, Schema)>,
    pub(crate) archive: Option<Arc<dyn Archive>>,
}
