//! Patching JSON data, and telling what has changed in it.

use redrive_core::{Codec, Payload};
use serde_json::{Map, Value};

const MOST_CHANGES: usize = 20;
const VALUE_BYTES: usize = 120;

/// Applies a merge patch, as RFC 7396 defines it.
pub(super) fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = Value::Object(Map::new());
    }
    let Value::Object(fields) = target else { return };
    for (name, value) in patch {
        if value.is_null() {
            fields.remove(name);
        } else {
            merge(fields.entry(name).or_insert(Value::Null), value);
        }
    }
}

/// The first field that `patch` sets and `result` lacks, which the data's type must have dropped.
pub(super) fn dropped_field(patch: &Value, result: &Value) -> Option<String> {
    let mut fields = patch.as_object()?.iter().filter(|(_, value)| !value.is_null());
    fields.find_map(|(name, value)| match result.as_object()?.get(name) {
        Some(kept) => dropped_field(value, kept).map(|inner| format!("/{name}{inner}")),
        None => Some(format!("/{name}")),
    })
}

/// Each part of the data that differs, in words.
pub(crate) fn changes_between(old: &Payload, new: &Payload) -> Vec<String> {
    let parse = |data: &Payload| data.decode::<Value>().ok().filter(|_| data.codec() == Codec::Json);
    let mut changes = Vec::new();
    match parse(old).zip(parse(new)) {
        Some((old, new)) => compare("", Some(&old), Some(&new), &mut changes),
        None if old == new => {}
        None => changes.push(format!("{} bytes -> {} other bytes", old.bytes().len(), new.bytes().len())),
    }
    if changes.len() > MOST_CHANGES {
        changes[MOST_CHANGES] = format!("and {} more", changes.len() - MOST_CHANGES);
        changes.truncate(MOST_CHANGES + 1);
    }
    changes
}

fn compare(path: &str, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<String>) {
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                compare(&format!("{path}/{name}"), old.get(name), new.get(name), changes);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => {
            for index in 0..old.len().max(new.len()) {
                compare(&format!("{path}/{index}"), old.get(index), new.get(index), changes);
            }
        }
        _ if old == new => {}
        _ => changes.push(format!(
            "{}: {} -> {}",
            if path.is_empty() { "/" } else { path },
            brief(old),
            brief(new)
        )),
    }
}

fn brief(value: Option<&Value>) -> String {
    let text = value.map_or_else(|| "nothing".to_owned(), Value::to_string);
    if text.len() > VALUE_BYTES {
        format!("{}…", &text[..text.floor_char_boundary(VALUE_BYTES)])
    } else {
        text
    }
}
