//! Takes apart, and changes, a text that is already known to be JSON. No other byte is rewritten.

use std::fmt;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::pick::pick;
use super::text::{Lossy, to_string};

/// The value at a pointer, which is the whole text if the pointer is empty.
pub(crate) fn at<'a>(text: &'a str, pointer: &str) -> Option<&'a str> {
    match pointer {
        "" => Some(text.trim_ascii()),
        _ => pick(text, &[pointer]).ok()?[0].raw(),
    }
}

/// Visits each item of a list. `None` if `raw` is not one.
pub(crate) fn each_item<'a>(raw: &'a str, mut visit: impl FnMut(&'a str)) -> Option<()> {
    serde_json::Deserializer::from_str(raw).deserialize_seq(Each(&mut |_, item| visit(item))).ok()
}

/// Visits each name and value of an object. `None` if `raw` is not one.
pub(crate) fn each_member<'a>(raw: &'a str, mut visit: impl FnMut(&str, &'a str)) -> Option<()> {
    serde_json::Deserializer::from_str(raw).deserialize_map(Each(&mut visit)).ok()
}

/// The text with `raw` at `pointer`, and whatever was missing on the way there. `None` if something
/// other than an object is in the way.
pub(crate) fn put(text: &str, pointer: &str, raw: &str) -> Option<String> {
    let replace = |old: &str, new: &str| {
        let start = old.as_ptr().addr() - text.as_ptr().addr();
        [&text[..start], new, &text[start + old.len()..]].concat()
    };
    if let Some(old) = at(text, pointer) {
        return Some(replace(old, raw));
    }
    let (parent, key) = pointer.rsplit_once('/')?;
    let member = format!("{}:{raw}", to_string(&key.replace("~1", "/").replace("~0", "~")));
    match at(text, parent) {
        Some(object) => {
            let members = object.strip_prefix('{')?.strip_suffix('}')?;
            let comma = if members.trim_ascii().is_empty() { "" } else { "," };
            Some(replace(object, &format!("{{{members}{comma}{member}}}")))
        }
        None if key == "0" => put(text, parent, &format!("[{raw}]")),
        None => put(text, parent, &format!("{{{member}}}")),
    }
}

struct Each<'v, 'de>(&'v mut dyn FnMut(&str, &'de str));

impl<'de> Visitor<'de> for Each<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0("", item.get());
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((Lossy(name), value)) = members.next_entry::<_, &RawValue>()? {
            self.0(&name, value.get());
        }
        Ok(())
    }
}
