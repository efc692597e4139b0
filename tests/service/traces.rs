//! Traces, with OpenTelemetry's own SDK and an exporter in memory.

use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use redrive::{Headers, MemoryStore, NodeOptions};
use redrive_testkit::{Rig, VirtualClock};
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

use crate::common::SECOND;
use crate::trip::{BOARD, Seen, Trip};

struct Traces {
    exporter: InMemorySpanExporter,
    _provider: SdkTracerProvider,
    _guard: DefaultGuard,
}

impl Traces {
    fn begin() -> Self {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        Self {
            exporter,
            _provider: provider,
            _guard: tracing::subscriber::set_default(tracing_subscriber::registry().with(layer)),
        }
    }

    /// The exported span of this name, or the attempt at this step.
    #[track_caller]
    fn span(&self, name: &str) -> SpanData {
        let is_step = |span: &SpanData| {
            span.attributes.iter().any(|pair| pair.key.as_str() == "step" && pair.value.as_str() == name)
        };
        let spans = self.exporter.get_finished_spans().unwrap();
        spans
            .into_iter()
            .find(|span| span.name == name || is_step(span))
            .unwrap_or_else(|| panic!("{name} was not exported"))
    }

    /// The names of the exported spans above that of `name`, the nearest first.
    fn ancestors(&self, name: &str) -> Vec<String> {
        let spans = self.exporter.get_finished_spans().unwrap();
        let parent = |child: &SpanData| {
            spans.iter().find(|span| span.span_context.span_id() == child.parent_span_id).cloned()
        };
        std::iter::successors(parent(&self.span(name)), parent).map(|span| span.name.into_owned()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn steps_are_in_the_trace_of_the_start_after_a_restart_and_link_to_the_signal() {
    let (traces, rig, seen) = (Traces::begin(), Rig::on(MemoryStore::new()), Seen::default());
    let engine = rig.open(seen.builder()).await.unwrap();
    engine.saga::<Trip>("one").start(1).instrument(info_span!("request")).await.unwrap();
    rig.clock().advance(SECOND).await;
    // These have been exported, though the run has days to go.
    assert_eq!(traces.ancestors("book"), ["run", "request"]);
    engine.shutdown(Duration::ZERO).await.unwrap();

    let engine = rig.open(seen.builder()).await.unwrap();
    engine.keyed("gate").signal(BOARD, ()).instrument(info_span!("webhook")).await.unwrap();
    engine.saga::<Trip>("one").outcome().await.unwrap();
    let (fly, request) = (traces.span("fly"), traces.span("request"));
    assert_eq!(traces.ancestors("fly"), ["run", "request"]);
    assert_eq!(fly.span_context.trace_id(), request.span_context.trace_id());
    assert_eq!(fly.links.links[0].span_context.span_id(), traces.span("webhook").span_context.span_id());
    // What the step calls goes on from the step's own span.
    let of_step = format!("arrivals 00-{}-{}-01 -", fly.span_context.trace_id(), fly.span_context.span_id());
    assert_eq!(seen.of("traceparent").last(), Some(&of_step));
}

#[tokio::test(start_paused = true)]
async fn a_context_that_is_given_as_a_header_reaches_another_node_and_a_wrong_one_does_no_harm() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    for (traceparent, is_joined) in [(&*format!("00-{TRACE}-00f067aa0ba902b7-01"), true), ("nonsense", false)]
    {
        let (traces, memory, clock) = (Traces::begin(), MemoryStore::new(), VirtualClock::default());
        let join = async |is_client| {
            let options = NodeOptions::default().build("one").client(is_client);
            Seen::default()
                .builder()
                .clock(clock.clone())
                .node_options(options)
                .join_store(memory.clone())
                .await
                .unwrap()
        };
        let (_owner, client) = (join(false).await, join(true).await);
        Headers::new()
            .with("Traceparent", traceparent)
            .scope(client.saga::<Trip>("one").start(1))
            .await
            .unwrap();
        clock.advance(SECOND).await;
        assert_eq!(traces.span("book").span_context.trace_id().to_string() == TRACE, is_joined);
    }
}
