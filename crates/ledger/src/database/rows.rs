//! What a statement returns, read by column name.

use std::str::FromStr;

use jiff::Timestamp;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Column as _, Row as _};

use crate::error::{Error, Result};

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub(crate) fn get<T: Column>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| undecodable(format!("{name} is null")))
    }

    pub(crate) fn optional<T: Column>(&self, name: &str) -> Result<Option<T>> {
        T::read(self, name)
    }

    fn first_column(&self) -> &str {
        match self {
            Self::Sqlite(row) => row.column(0).name(),
            Self::Postgres(row) => row.column(0).name(),
        }
    }
}

/// Every row of an answer.
#[derive(Default)]
pub(crate) struct Rows(pub(crate) Vec<Row>);

impl Rows {
    /// Each row as a record.
    pub(crate) fn records<T: FromRow>(self) -> Result<Vec<T>> {
        self.0.into_iter().map(|row| T::from_row(&row)).collect()
    }

    /// The values of the only column, less any that are null.
    pub(crate) fn column<T: Column>(self) -> Result<Vec<T>> {
        self.0.iter().filter_map(|row| row.optional(row.first_column()).transpose()).collect()
    }

    /// The value of the only column in the only row; `None` if it is null or there is no row.
    pub(crate) fn value<T: Column>(self) -> Result<Option<T>> {
        Ok(self.column()?.pop())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl IntoIterator for Rows {
    type Item = Row;
    type IntoIter = std::vec::IntoIter<Row>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

pub(crate) trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self>;
}

/// A type that a column can be read as. On PostgreSQL a number must be a `BIGINT`.
pub(crate) trait Column: Sized {
    fn read(row: &Row, name: &str) -> Result<Option<Self>>;
}

macro_rules! native_columns {
    ($($type:ty),*) => {$(
        impl Column for $type {
            fn read(row: &Row, name: &str) -> Result<Option<Self>> {
                Ok(match row {
                    // SQLite lets any column hold any type, and converts on request.
                    Row::Sqlite(row) => row.try_get_unchecked(name)?,
                    Row::Postgres(row) => row.try_get(name)?,
                })
            }
        }
    )*};
}

native_columns!(i64, String, Vec<u8>);

macro_rules! number_columns {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl Column for $type {
            fn read(row: &Row, name: &str) -> Result<Option<Self>> {
                Ok(i64::read(row, name)?.map($convert))
            }
        }
    )*};
}

number_columns! {
    bool => |number| number != 0,
    u16 => |number| u16::try_from(number).unwrap_or(u16::MAX),
    usize => |number| usize::try_from(number).unwrap_or_default(),
    Timestamp => |number| Timestamp::from_millisecond(number).unwrap_or(Timestamp::MAX),
}

/// Reads a column that holds the name of a `T`.
pub(crate) fn parsed<T: FromStr>(row: &Row, name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse().map_err(|_| undecodable(format!("{name} holds the unknown value `{text}`")))
    };
    String::read(row, name)?.map(parse).transpose()
}

fn undecodable(why: String) -> Error {
    Error::Database(sqlx::Error::Decode(why.into()))
}
