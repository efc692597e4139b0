//! Carrying a W3C trace context from a span to headers, and from headers to a span.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::Headers;

/// Whether spans are made for export. A span is exported when it ends, so none may then last long.
pub const IS_EXPORTED: bool = true;

fn is_in_a_trace(context: &Context) -> bool {
    context.span().span_context().is_valid()
}

/// `headers`, with the context of the present span if there is one, whether that is `tracing`'s or OpenTelemetry's own.
pub(crate) fn with_present_context(headers: Headers) -> Headers {
    let Some(context) = [Span::current().context(), Context::current()].into_iter().find(is_in_a_trace)
    else {
        return headers;
    };
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject_context(&context, &mut fields);
    fields.into_iter().fold(headers, |headers, (name, value)| {
        if value.is_empty() && headers.get(&name).is_none() { headers } else { headers.with(name, value) }
    })
}

fn context_in(headers: &Headers) -> Option<Context> {
    headers.get("traceparent")?;
    let fields: HashMap<_, _> =
        headers.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    Some(TraceContextPropagator::new().extract_with_context(&Context::new(), &fields)).filter(is_in_a_trace)
}

/// Makes `span`, which has not been entered, a child of the span that `headers` name.
pub fn continue_in(span: &Span, headers: &Headers) {
    if let Some(parent) = context_in(headers) {
        // It fails only if the span is disabled, or nothing exports it.
        let _ = span.set_parent(parent);
    }
}

/// Links `span` to the span that `headers` name.
pub fn link_to(span: &Span, headers: &Headers) {
    if let Some(other) = context_in(headers) {
        span.add_link(other.span().span_context().clone());
    }
}
