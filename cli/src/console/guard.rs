//! Who may ask the console anything, and what a browser may do with its answers.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Console;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

fn refusal(console: &Console, request: &Request) -> Option<&'static str> {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let (host, origin) = (text(header::HOST).unwrap_or_default(), text(header::ORIGIN));
    let token = request.uri().path().split('/').nth(1).unwrap_or_default();
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    // Any port will do, since a tunnel may have another.
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);

    if !["127.0.0.1", "localhost", "[::1]"].iter().any(|local| name.eq_ignore_ascii_case(local)) {
        Some("the console answers only as 127.0.0.1 or localhost; reach it through a tunnel")
    } else if origin.map_or(!reads, |origin| origin.strip_prefix("http://") != Some(host)) {
        Some("the request did not come from the console's own pages")
    } else if !bool::from(token.as_bytes().ct_eq(console.token.as_bytes())) {
        Some("the token is missing or out of date; open the address that `redrive console` printed")
    } else if console.read_only && !reads {
        Some("this console is read-only")
    } else {
        None
    }
}

pub(super) async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&console, &request) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
