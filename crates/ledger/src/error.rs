//! What can go wrong with the ledger.

use std::path::PathBuf;
use std::time::Duration;

/// A failure of the database, or a reason not to use it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database failed, or raised an error.
    #[error("database: {}", .0.as_database_error().map_or(.0.to_string(), |error| error.message().into()))]
    Database(sqlx::Error),
    /// The database did not answer in time.
    #[error("database: no answer in {} seconds", .0.as_secs())]
    Silent(Duration),
    /// The database cannot hold every character.
    #[error("database: its encoding is {0}, and the ledger needs one whose encoding is UTF8")]
    NotUtf8(String),
    /// The SQLite file that was open is no longer the one at its path.
    #[error("the ledger at {} has been removed or replaced", .0.display())]
    Replaced(PathBuf),
    /// There is no ledger, and it was not asked to create one. It holds the place where it looked.
    #[error(
        "the ledger is missing from {0}: restore it, correct `database`, or run `switchboard migrate` to start an empty one"
    )]
    Missing(String),
    /// The tables are older than this build, and it was not asked to change them.
    #[error("the ledger is at version {found}, and must be migrated to version {needed}")]
    Outdated {
        /// The ledger's version.
        found: usize,
        /// This build's.
        needed: usize,
    },
    /// The tables are newer than this build.
    #[error(
        "the ledger is at version {found} and this build knows only {known}: upgrade switchboard"
    )]
    TooNew {
        /// The ledger's version.
        found: usize,
        /// This build's.
        known: usize,
    },
    /// An older worker would go on writing to tables that had changed under it.
    #[error(
        "the ledger cannot be migrated while an older worker is using it: stop every worker first"
    )]
    InUse,
    /// Another process would not let SQLite's log be emptied.
    #[error(
        "another program is reading the ledger, so the old pages cannot be removed: compact again when it has finished"
    )]
    LogInUse,
    /// The database's disk has no room for new messages.
    #[error("database: its disk is full")]
    DiskFull,
    /// A message came through a stored source that the ledger does not have, or has for another tenant.
    #[error(
        "the stored source `{0}` that verified it is not in the ledger, or is now another tenant's: add that source again for its tenant, then move the file back into inbox/"
    )]
    UnknownSource(String),
    /// A selection's test of whole messages failed for one of them, with this error.
    #[error("{0}")]
    MessageTest(String),
    /// A ledger was not copied.
    #[error(transparent)]
    Copy(#[from] CopyRefusal),
    /// A file could not be used.
    #[error("{0}: {1}")]
    File(String, std::io::Error),
}

/// Why a ledger was not copied. The destination is as it was.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CopyRefusal {
    /// One of the two ledgers has a worker.
    #[error("a worker is running ({0}): stop every worker first")]
    Worker(String),
    /// The destination holds something.
    #[error("the destination is not an empty ledger: {0} has rows")]
    NotEmpty(String),
    /// The destination's SQLite file is missing, but its log or journal is there.
    #[error("{} belongs to a ledger that has been moved or deleted: move it away too", .0.display())]
    LeftOver(PathBuf),
    /// The source changed meanwhile, and the copy would have lacked that change.
    #[error("the ledger changed during the copy: stop what writes to it, and copy again")]
    Changed,
    /// The copy is not the same as the source.
    #[error("the copy of {0} differs from the original, so nothing was kept")]
    Differs(String),
    /// SQLite lets an application store anything in any column.
    #[error(
        "{0} holds a value that cannot be copied ({1}): let a worker pick up what has been emitted"
    )]
    Unreadable(String, String),
}

/// This crate's results.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl Error {
    /// Whether the database refused the values that it was given, so that trying the same ones
    /// again cannot help.
    pub fn is_refusal_of_data(&self) -> bool {
        const SQLITE_TOOBIG: u32 = 18;
        const SQLITE_CONSTRAINT: u32 = 19;
        const SQLITE_MISMATCH: u32 = 20;

        let Self::Database(sqlx::Error::Database(error)) = self else {
            return matches!(self, Self::UnknownSource(_));
        };
        let code = error.code().unwrap_or_default();
        if error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>().is_some() {
            // Bad data, a broken constraint, a value past a limit, and a trigger's exception.
            return ["22", "23", "54", "P0001"].iter().any(|class| code.starts_with(class));
        }
        let primary = code.parse::<u32>().map(|extended| extended & 0xff);
        matches!(primary, Ok(SQLITE_TOOBIG | SQLITE_CONSTRAINT | SQLITE_MISMATCH))
    }

    /// Whether a write failed for lack of room.
    pub fn is_disk_full(&self) -> bool {
        // SQLITE_FULL, SQLITE_IOERR_SHMSIZE, and PostgreSQL's disk_full.
        const CODES: [&str; 3] = ["13", "4874", "53100"];

        let Self::Database(sqlx::Error::Database(cause)) = self else {
            return matches!(self, Self::DiskFull);
        };
        cause.code().is_some_and(|code| CODES.contains(&&*code))
    }

    /// Whether PostgreSQL gave up waiting for a lock that another transaction holds.
    pub(crate) fn is_contention(&self) -> bool {
        const LOCK_NOT_AVAILABLE: &str = "55P03";

        let Self::Database(sqlx::Error::Database(cause)) = self else { return false };
        self.is_deadlock() || cause.code().as_deref() == Some(LOCK_NOT_AVAILABLE)
    }

    /// Whether PostgreSQL ended the transaction to break a deadlock. Running it again will do.
    pub fn is_deadlock(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(error)) if error.code().as_deref() == Some("40P01"))
    }
}
