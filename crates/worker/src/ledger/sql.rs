//! One way to write a statement for both databases.
//!
//! Every `?` is a bound value. One of them may be a list or rows, which makes a whole batch one
//! statement; that is where the ledger's speed comes from.

use std::fmt::Write as _;

use jiff::Timestamp;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, FromRow};

use crate::Result;

/// Keeps a statement far below both databases' limits on parameters.
const MAX_ROWS: usize = 1000;

/// Builds a [`Sql`] from its text and one value for each `?`.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::ledger::sql::Sql { text: $text.into(), values: $crate::ledger::sql::row![$($value),*] }
    };
}

/// One row for [`Value::rows`].
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::ledger::sql::Value::from($value)),*] };
}

pub(crate) use {row, sql};

pub(crate) struct Sql {
    /// Only ever our own text.
    pub(crate) text: String,
    pub(crate) values: Vec<Value>,
}

impl Sql {
    /// Adds `AND clause` if there is a value for its `?`.
    pub(crate) fn and(mut self, clause: &str, value: Option<impl Into<Value>>) -> Self {
        if let Some(value) = value {
            self.text.extend([" AND ", clause]);
            self.values.push(value.into());
        }
        self
    }

    pub(crate) fn then(mut self, rest: Self) -> Self {
        self.text.extend([" ", &rest.text]);
        self.values.extend(rest.values);
        self
    }

    pub(crate) async fn execute(self, connection: &mut AnyConnection) -> Result<()> {
        self.fetch::<()>(connection).await.map(drop)
    }

    /// A large batch runs as several statements, and an empty one as none.
    pub(crate) async fn fetch<T: for<'r> FromRow<'r, AnyRow>>(
        mut self,
        connection: &mut AnyConnection,
    ) -> Result<Vec<T>> {
        let batch = self.values.iter_mut().find_map(|value| match value {
            Value::Batch(items) => Some(std::mem::take(items)),
            _ => None,
        });
        let mut items = batch.unwrap_or_else(|| vec![Value::Int(None)]).into_iter().peekable();
        let mut rows = Vec::new();
        while items.peek().is_some() {
            let mut chunk: Vec<_> = items.by_ref().take(MAX_ROWS).collect();
            // Each size of batch is a different statement, so only the small ones are worth keeping.
            let keep = chunk.len() <= 4;
            let numbered = connection.backend_name() == "PostgreSQL";
            let mut out =
                Rendered { text: String::new(), arguments: AnyArguments::default(), numbered };
            let mut values = self.values.iter();
            for piece in self.text.split('?') {
                out.text.push_str(piece);
                match values.next() {
                    Some(Value::Batch(_)) => out.push(Value::Batch(std::mem::take(&mut chunk)))?,
                    Some(value) => out.push(value.clone())?,
                    None => {}
                }
            }
            let query = sqlx::query_with(AssertSqlSafe(out.text), out.arguments).persistent(keep);
            rows.extend(query.fetch_all(&mut *connection).await?);
        }
        Ok(rows.iter().map(T::from_row).collect::<Result<_, _>>()?)
    }
}

struct Rendered {
    text: String,
    arguments: AnyArguments,
    /// SQLite takes `$1` too, but looks each one up by name, in quadratic time.
    numbered: bool,
}

impl Rendered {
    fn push(&mut self, value: Value) -> Result<()> {
        let added = match value {
            Value::Int(number) => self.arguments.add(number),
            Value::Text(text) => self.arguments.add(text),
            Value::Batch(items) => return self.join(items, ["", ""]),
            Value::Row(items) => return self.join(items, ["(", ")"]),
        };
        added.map_err(sqlx::Error::Encode)?;
        match self.numbered {
            true => drop(write!(self.text, "${}", self.arguments.len())),
            false => self.text.push('?'),
        }
        Ok(())
    }

    fn join(&mut self, items: Vec<Value>, [open, close]: [&str; 2]) -> Result<()> {
        self.text.push_str(open);
        for (index, item) in items.into_iter().enumerate() {
            self.text.push_str(if index == 0 { "" } else { "," });
            self.push(item)?;
        }
        self.text.push_str(close);
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Row(Vec<Value>),
    Batch(Vec<Value>),
}

impl Value {
    /// For `IN (?)`.
    pub(crate) fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::Batch(items.into_iter().map(Into::into).collect())
    }

    /// For `VALUES ?`.
    pub(crate) fn rows(rows: impl IntoIterator<Item = Vec<Self>>) -> Self {
        Self::list(rows.into_iter().map(Self::Row))
    }
}

macro_rules! values {
    ($($type:ty => $variant:ident($convert:expr)),* $(,)?) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$type>> for Value {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

values! {
    i64 => Int(i64::from),
    usize => Int(|count| i64::try_from(count).unwrap_or(i64::MAX)),
    Timestamp => Int(Timestamp::as_millisecond),
    String => Text(String::from),
    &String => Text(String::clone),
    &str => Text(String::from),
}

/// A time as the ledger stores it.
pub(crate) fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or(Timestamp::MAX)
}
