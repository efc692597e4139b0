//! Without the feature `opentelemetry`, headers and spans have nothing to do with each other.

use tracing::Span;

use crate::Headers;

/// Whether spans are made for export.
pub const IS_EXPORTED: bool = false;

pub(crate) fn with_present_context(headers: Headers) -> Headers {
    headers
}

/// Does nothing.
pub fn continue_in(_: &Span, _: &Headers) {}

/// Does nothing.
pub fn link_to(_: &Span, _: &Headers) {}
