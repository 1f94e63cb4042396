//! JSON that serde would read leniently, where leniency could make an action touch more than was meant.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A struct that must be given as an object. Serde would take an array too, and `[]` for a filter
/// would then match everything.
pub(super) struct Object<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(OnlyMaps { takes_nulls: true, of: PhantomData }).map(Self)
    }
}

/// Reads an object in which no field is null. A null most likely comes from a variable that was not set.
pub(super) fn without_nulls<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> Result<T, D::Error> {
    value.deserialize_map(OnlyMaps { takes_nulls: false, of: PhantomData })
}

struct OnlyMaps<T> {
    takes_nulls: bool,
    of: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OnlyMaps<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        match self.takes_nulls {
            true => T::deserialize(MapAccessDeserializer::new(map)),
            false => T::deserialize(MapAccessDeserializer::new(NoNulls(map))),
        }
    }
}

/// A map, or the reader of one of its values, that refuses null.
struct NoNulls<T>(T);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for NoNulls<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        key: K,
    ) -> Result<Option<K::Value>, A::Error> {
        self.0.next_key_seed(key)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, value: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(NoNulls(value))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for NoNulls<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        match Value::deserialize(value)? {
            Value::Null => Err(D::Error::custom("cannot be null; leave it out to match any")),
            value => self.0.deserialize(value).map_err(D::Error::custom),
        }
    }
}
