//! An error on its way from one node to another.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};

use crate::store::StoreError;
use crate::{Address, Error, Kind, Limit};

/// An [`Error`] that can be encoded, and reads back the same.
#[derive(Debug, Serialize, Deserialize)]
pub struct CarriedError(#[serde(with = "Mirror")] pub Error);

/// An alias, since serde would try to borrow a field that it sees to be a reference.
type TypeName = &'static str;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Error")]
enum Mirror {
    Invalid {
        subject: String,
        reason: String,
    },
    Limit {
        limit: Limit,
        subject: String,
        found: usize,
        max: usize,
    },
    Encode {
        #[serde(deserialize_with = "type_name")]
        type_name: TypeName,
        reason: String,
    },
    Decode {
        #[serde(deserialize_with = "type_name")]
        type_name: TypeName,
        reason: String,
        cause: String,
    },
    Conflict {
        address: Address,
        revision: u64,
        reason: String,
    },
    NotFound {
        address: Address,
    },
    Finished {
        address: Address,
    },
    Refused {
        address: Address,
        reason: String,
    },
    NotRegistered {
        kind: Kind,
    },
    Unhandled {
        address: Address,
    },
    NoReply {
        address: Address,
    },
    Panicked {
        address: Address,
        message: String,
    },
    Stopped {
        address: Address,
    },
    Recovery {
        address: Address,
        reason: String,
    },
    OutcomeUnknown(StoreError),
    Store(StoreError),
    ShuttingDown,
    Standby,
    Sealed {
        subject: String,
        key_id: String,
    },
}

/// Each name is kept for good, once. There are no more of them than the application has types.
fn type_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TypeName, D::Error> {
    static NAMES: Mutex<BTreeSet<TypeName>> = Mutex::new(BTreeSet::new());
    let (name, mut names) = (String::deserialize(deserializer)?, NAMES.lock());
    let name = names.get(&*name).copied().unwrap_or_else(|| name.leak());
    names.insert(name);
    Ok(name)
}
