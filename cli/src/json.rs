//! JSON in and out. Users' values pass through as text, so that no number is rounded and no
//! field moves.

use std::fmt::Write;
use std::io::read_to_string;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use redrive::{Address, Codec, Payload};
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::text::{self, is_obeyed};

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

/// A value that an operator typed.
pub fn parse(text: &str) -> Result<Box<RawValue>> {
    let value: &RawValue = serde_json::from_str(text)
        .context("the value is not JSON (text needs double quotes, and no value is written null)")?;
    Ok(RawValue::from_string(line(value))?)
}

/// The value that an operator typed or saved in a file, if either.
pub fn given(typed: Option<&str>, file: Option<&Path>) -> Result<Option<Box<RawValue>>> {
    let Some(path) = file else { return typed.map(parse).transpose() };
    let saved = read_to_string(text::open(path)?).context("it is not UTF-8 text, or cannot be read");
    saved.and_then(|saved| parse(&saved)).map(Some).with_context(|| format!("cannot use {path:?}"))
}

pub fn to_payload(value: &RawValue, version: u32) -> Payload {
    Payload::new(Codec::Json, version, value.get().as_bytes().to_vec())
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
