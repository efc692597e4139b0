//! JSON in and out. Users' values pass through as text, so that no number is rounded and no
//! field moves.

use std::fmt::Write;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use redrive::{Address, Codec, Payload};
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::text::is_obeyed;

/// Deeper levels are not indented further, which keeps the text linear in the value's size.
const DEEPEST_INDENT: usize = 32;

/// An object whose fields stay in the order in which they were added.
#[derive(Default)]
pub struct Object(Vec<(&'static str, Box<RawValue>)>);

impl Object {
    pub fn at(address: &Address) -> Self {
        let kind = address.kind();
        Self::default().with("family", kind.family()).with("type", kind.name()).with("id", address.id())
    }

    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Self {
        self.0.push((name, raw(value)));
        self
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

fn raw(value: impl Serialize) -> Box<RawValue> {
    to_raw_value(&value).expect("the command's own values have only text as keys")
}

/// A payload's own JSON, or else an object that holds its bytes.
pub fn payload(payload: &Payload) -> Box<RawValue> {
    let json = serde_json::from_slice(payload.bytes()).ok().filter(|_| payload.codec() == Codec::Json);
    json.unwrap_or_else(|| {
        raw(Object::default()
            .with("codec", payload.codec())
            .with("base64", BASE64_STANDARD.encode(payload.bytes())))
    })
}

/// The payload of a value that an operator typed or saved.
pub fn parse_payload(text: &str, version: u32) -> Result<Payload> {
    let value: &RawValue = serde_json::from_str(text)
        .context("the value is not JSON (text needs double quotes, and no value is written null)")?;
    Ok(Payload::new(Codec::Json, version, line(value).into_bytes()))
}

pub fn line(value: impl Serialize) -> String {
    lay_out(raw(value).get(), false)
}

pub fn indented(value: impl Serialize) -> String {
    lay_out(raw(value).get(), true)
}

/// Replaces the white space of `json`, and escapes what JSON allows but a terminal would obey.
fn lay_out(json: &str, indent: bool) -> String {
    let mut text = String::with_capacity(json.len());
    let (mut depth, mut quoted, mut escaped, mut previous) = (0, false, false, ' ');
    for c in json.chars() {
        if quoted {
            (quoted, escaped) = (escaped || c != '"', !escaped && c == '\\');
        } else if c.is_whitespace() {
            continue;
        } else {
            let (opened, closes) = (matches!(previous, '{' | '['), matches!(c, '}' | ']'));
            depth = depth + usize::from(opened) - usize::from(closes);
            if indent && (previous == ',' || opened != closes) {
                text.push('\n');
                text.extend(std::iter::repeat_n("  ", depth.min(DEEPEST_INDENT)));
            } else if indent && previous == ':' {
                text.push(' ');
            }
            (quoted, previous) = (c == '"', c);
        }
        if is_obeyed(c) {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}
