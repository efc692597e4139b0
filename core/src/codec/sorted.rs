//! Encoding a hash map or set in the order of its keys.
//!
//! Each has an order of its own, so the same value would otherwise give other bytes every time it is
//! decoded and encoded, and would look changed all over.

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

/// A value that encodes as it otherwise would, but for that order.
pub(super) struct Sorted<T>(pub(super) T);

impl<T: Serialize> Serialize for Sorted<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Sorter(serializer))
    }
}

/// serde tells a serializer nothing else of a collection. If the name is missed, a change only takes more bytes.
fn has_no_order<Collection>() -> bool {
    let path = type_name::<Collection>().split('<').next().unwrap_or_default();
    path.ends_with("::HashMap") || path.ends_with("::HashSet")
}

fn sorted<T>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> serde_json::Result<Vec<u8>>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_by_cached_key(|item| key(item).unwrap_or_default());
    items
}

/// Passes everything on to a serializer, or to one of its compounds.
struct Sorter<S>(S);

macro_rules! leaves {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($argument: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument,)* &Sorted(value))
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($argument:ident: $type:ty),*) -> $compound:ident;)*) => {$(
        type $compound = Sorter<S::$compound>;

        fn $method(self, $($argument: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($argument),*).map(Sorter)
        }
    )*};
}

impl<S: Serializer> Serializer for Sorter<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let items = items.into_iter().map(Sorted);
        if has_no_order::<I>() {
            return self.0.collect_seq(sorted(items, serde_json::to_vec));
        }
        self.0.collect_seq(items)
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> Result<S::Ok, S::Error> {
        let entries = entries.into_iter().map(|(key, value)| (key, Sorted(value)));
        if has_no_order::<I>() {
            return self.0.collect_map(sorted(entries, |(key, _)| serde_json::to_vec(key)));
        }
        self.0.collect_map(entries)
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }

    leaves! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_f32(value: f32);
        serialize_f64(value: f64);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: &'static str);
        serialize_unit_variant(name: &'static str, index: u32, variant: &'static str);
    }

    wrappers! {
        serialize_some();
        serialize_newtype_struct(name: &'static str);
        serialize_newtype_variant(name: &'static str, index: u32, variant: &'static str);
    }

    compounds! {
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_tuple_struct(name: &'static str, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: &'static str, index: u32, variant: &'static str, length: usize)
            -> SerializeTupleVariant;
        serialize_map(length: Option<usize>) -> SerializeMap;
        serialize_struct(name: &'static str, length: usize) -> SerializeStruct;
        serialize_struct_variant(name: &'static str, index: u32, variant: &'static str, length: usize)
            -> SerializeStructVariant;
    }
}

macro_rules! parts {
    ($($compound:ident { $($method:ident($($field:ident)?);)* })*) => {$(
        impl<S: ser::$compound> ser::$compound for Sorter<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($field,)? &Sorted(value))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element(); }
    SerializeTuple { serialize_element(); }
    SerializeTupleStruct { serialize_field(); }
    SerializeTupleVariant { serialize_field(); }
    SerializeMap { serialize_key(); serialize_value(); }
    SerializeStruct { serialize_field(field); }
    SerializeStructVariant { serialize_field(field); }
}
