//! A hash of a value as serde sees it, to check that a value reads back as it was written.
//!
//! Comparing encodings is not enough: `Some(None)` and `None` are both `null`. The order of a
//! collection's elements is left out, because a hash map or set has none.

use std::fmt::Display;
use std::hash::{BuildHasher, Hash};

use serde::ser::{self, Serialize};

use super::Codec;

pub(super) struct Fingerprint {
    pub(super) hash: u64,
    /// The outermost variant or struct.
    pub(super) name: &'static str,
    /// How deeply it is nested.
    pub(super) levels: usize,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum WalkError {
    #[error("it is nested too deeply")]
    TooDeep,
    #[error("{0}")]
    Other(String),
}

impl ser::Error for WalkError {
    fn custom<T: Display>(cause: T) -> Self {
        Self::Other(cause.to_string())
    }
}

pub(super) fn of<T: Serialize>(value: &T, codec: Codec, nesting: usize) -> Result<Fingerprint, WalkError> {
    value.serialize(Walker { codec, levels_left: nesting, wrappers_left: 4 * nesting })
}

#[derive(Clone, Copy)]
struct Walker {
    codec: Codec,
    levels_left: usize,
    /// Options and newtypes add no level to the encoding, but a type can recurse through them.
    wrappers_left: usize,
}

fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

fn leaf(value: impl Hash) -> Result<Fingerprint, WalkError> {
    Ok(Fingerprint { hash: hash(value), name: "", levels: 0 })
}

impl Walker {
    fn open(mut self, name: &'static str) -> Result<Parts, WalkError> {
        self.levels_left = self.levels_left.checked_sub(1).ok_or(WalkError::TooDeep)?;
        Ok(Parts { walker: self, name, sum: 0, label: 0, own_levels: 1, deepest: 0 })
    }

    /// JSON puts a variant's fields a level below its name.
    fn open_variant(self, name: &'static str) -> Result<Parts, WalkError> {
        Ok(Parts { own_levels: 2, ..self.open(name)?.walker.open(name)? })
    }

    fn wrap<T: Serialize + ?Sized>(
        mut self,
        name: &'static str,
        value: &T,
    ) -> Result<Fingerprint, WalkError> {
        self.wrappers_left = self.wrappers_left.checked_sub(1).ok_or(WalkError::TooDeep)?;
        let inner = value.serialize(self)?;
        Ok(Fingerprint { hash: hash((name, inner.hash)), name, ..inner })
    }
}

struct Parts {
    walker: Walker,
    name: &'static str,
    sum: u64,
    /// The last key of a map, or the position in a tuple.
    label: u64,
    own_levels: usize,
    /// The levels of the most deeply nested part.
    deepest: usize,
}

impl Parts {
    fn add<T: Serialize + ?Sized>(&mut self, label: impl Hash, value: &T) -> Result<(), WalkError> {
        let part = value.serialize(self.walker)?;
        self.sum = self.sum.wrapping_add(hash((label, part.hash)));
        self.deepest = self.deepest.max(part.levels);
        Ok(())
    }

    fn add_next<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), WalkError> {
        self.label += 1;
        self.add(self.label, value)
    }

    fn close(self) -> Result<Fingerprint, WalkError> {
        Ok(Fingerprint {
            hash: hash((self.name, self.sum)),
            name: self.name,
            levels: self.own_levels + self.deepest,
        })
    }
}

/// An integer counts by its value, since untyped JSON does not remember widths.
macro_rules! integers {
    ($($method:ident $integer:ty),*) => {$(
        fn $method(self, value: $integer) -> Result<Fingerprint, WalkError> {
            leaf(value as i128)
        }
    )*};
}

impl ser::Serializer for Walker {
    type Ok = Fingerprint;
    type Error = WalkError;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    integers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128);
    integers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128);

    fn is_human_readable(&self) -> bool {
        self.codec == Codec::Json
    }

    fn serialize_bool(self, value: bool) -> Result<Fingerprint, WalkError> {
        leaf(value)
    }

    fn serialize_f32(self, value: f32) -> Result<Fingerprint, WalkError> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<Fingerprint, WalkError> {
        if self.codec == Codec::Json && !value.is_finite() {
            return Err(WalkError::Other(format!("JSON cannot hold the number {value}")));
        }
        leaf(value.to_bits())
    }

    fn serialize_char(self, value: char) -> Result<Fingerprint, WalkError> {
        leaf(value)
    }

    fn serialize_str(self, value: &str) -> Result<Fingerprint, WalkError> {
        leaf(value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<Fingerprint, WalkError> {
        leaf(value)
    }

    fn serialize_none(self) -> Result<Fingerprint, WalkError> {
        self.serialize_unit_struct("None")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Fingerprint, WalkError> {
        self.wrap("Some", value)
    }

    fn serialize_unit(self) -> Result<Fingerprint, WalkError> {
        leaf(())
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<Fingerprint, WalkError> {
        Ok(Fingerprint { hash: hash((name, 0_u8)), name, levels: 0 })
    }

    fn serialize_unit_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<Fingerprint, WalkError> {
        self.serialize_unit_struct(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<Fingerprint, WalkError> {
        self.wrap(name, value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<Fingerprint, WalkError> {
        let mut parts = self.open(variant)?;
        parts.add_next(value)?;
        parts.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts, WalkError> {
        self.open("")
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts, WalkError> {
        self.open("")
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Parts, WalkError> {
        self.open(name)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Parts, WalkError> {
        self.open_variant(variant)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts, WalkError> {
        self.open("")
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Parts, WalkError> {
        self.open(name)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Parts, WalkError> {
        self.open_variant(variant)
    }
}

macro_rules! parts {
    ($($serializer:ident: fn $method:ident($self:ident, $($field:ident,)? ..) => $add:ident($($label:expr)?);)*) => {$(
        impl ser::$serializer for Parts {
            type Ok = Fingerprint;
            type Error = WalkError;

            fn $method<T: Serialize + ?Sized>(&mut $self, $($field: &'static str,)? value: &T) -> Result<(), WalkError> {
                $self.$add($($label,)? value)
            }

            fn end(self) -> Result<Fingerprint, WalkError> {
                self.close()
            }
        }
    )*};
}

parts! {
    SerializeSeq: fn serialize_element(self, ..) => add(());
    SerializeTuple: fn serialize_element(self, ..) => add_next();
    SerializeTupleStruct: fn serialize_field(self, ..) => add_next();
    SerializeTupleVariant: fn serialize_field(self, ..) => add_next();
    SerializeStruct: fn serialize_field(self, field, ..) => add(field);
    SerializeStructVariant: fn serialize_field(self, field, ..) => add(field);
}

impl ser::SerializeMap for Parts {
    type Ok = Fingerprint;
    type Error = WalkError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), WalkError> {
        self.label = key.serialize(self.walker)?.hash;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), WalkError> {
        self.add(self.label, value)
    }

    fn end(self) -> Result<Fingerprint, WalkError> {
        self.close()
    }
}
