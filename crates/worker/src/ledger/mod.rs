//! The ledger: every message, delivery and attempt, in SQLite or PostgreSQL.
//!
//! One body of logic serves both. The tables are described in `migrations/1.sql`.

mod accept;
mod finish;
mod lease;
mod migrate;
mod order;
mod prune;
mod records;
mod replay;
pub(crate) mod sql;
mod status;
mod tail;

use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions, AnyRow};
use sqlx::{Any, AnyConnection, AnyPool, ConnectOptions, Connection, FromRow, Transaction};
use tokio::sync::{Mutex, OwnedMutexGuard};

pub(crate) use self::accept::{Accepted, BATCH_BYTES, BATCH_MESSAGES, NewMessage, Target};
pub(crate) use self::finish::{Finished, Verdict};
pub(crate) use self::lease::{Leased, Round, RoundResult};
pub use self::records::{Attempt, Delivery, Detail, Filter, Record, State};
pub use self::replay::{Replay, Replayed};
use self::sql::{Sql, sql};
pub use self::status::{Count, Status};
pub use self::tail::Tail;
use crate::{Config, Database, Error, Event, Result};

/// The source of emitted messages.
pub const OUTBOX: &str = "outbox";
/// What a delivery's target starts with when it is an endpoint. No handler's name can.
pub const ENDPOINT: &str = "endpoint:";
/// How a worker's sessions appear in `pg_stat_activity`.
const WORKER_NAME: &str = "switchboard work";

/// A connection pool to the ledger. Cheap to clone.
#[derive(Clone)]
pub struct Ledger {
    pool: AnyPool,
    postgres: bool,
    /// SQLite makes a second writer sleep and retry. Ours queue here instead.
    writer: Arc<Mutex<()>>,
}

impl Ledger {
    /// Connects, creating or migrating the tables if need be.
    pub async fn open(config: &Config) -> Result<Self> {
        Self::open_as(config, "switchboard").await
    }

    pub(crate) async fn open_as_worker(config: &Config) -> Result<Self> {
        Self::open_as(config, WORKER_NAME).await
    }

    async fn open_as(config: &Config, name: &str) -> Result<Self> {
        config.check_trust()?;
        sqlx::any::install_default_drivers();
        let postgres = matches!(config.database, Database::Postgres(_));
        let (url, setup) = match &config.database {
            Database::Sqlite(path) => (sqlite_url(path)?, SQLITE_SETUP.into()),
            Database::Postgres(url) => {
                (url.clone(), format!("SET application_name = '{name}'; {POSTGRES_SETUP}"))
            }
        };
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        // The pool would retry and then report only a timeout; this names the cause.
        let mut first =
            tokio::time::timeout(Duration::from_secs(10), options.connect())
                .await
                .map_err(|_| Error::Refused("database: no answer in 10 seconds".into()))??;
        if !postgres {
            // A file with anything in it may be an application's, whose journal mode is its own.
            run(&mut first, SQLITE_SETUP.into()).await?;
            if sql!("PRAGMA page_count").fetch::<(i64,)>(&mut first).await? == [(0,)] {
                // Fails only if another process is making the same change.
                let _ = run(&mut first, "PRAGMA journal_mode = WAL".into()).await;
            }
        }
        first.close().await?;

        let pool = AnyPoolOptions::new()
            .max_connections(4)
            .acquire_timeout(Duration::from_secs(10))
            .test_before_acquire(postgres)
            .after_connect(move |connection, _| Box::pin(run(connection, setup.clone())))
            .connect_lazy_with(options);
        let ledger = Self { pool, postgres, writer: Arc::default() };
        ledger.migrate(config).await?;
        Ok(ledger)
    }

    /// Closes every connection, which lets SQLite fold its log into the file.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    /// Runs one statement outside a transaction.
    pub(crate) async fn read<T: for<'r> FromRow<'r, AnyRow>>(&self, sql: Sql) -> Result<Vec<T>> {
        sql.fetch(&mut *self.pool.acquire().await?).await
    }

    pub(crate) async fn begin(&self) -> Result<Tx> {
        let (turn, begin) = match self.postgres {
            true => (None, "BEGIN ISOLATION LEVEL READ COMMITTED"),
            false => (Some(self.writer.clone().lock_owned().await), "BEGIN IMMEDIATE"),
        };
        let inner = self.pool.begin_with(begin).await?;
        Ok(Tx { inner, postgres: self.postgres, events: Vec::new(), _turn: turn })
    }

    /// The text for whichever database this is.
    pub(crate) fn dialect<T>(&self, sqlite: T, postgres: T) -> T {
        if self.postgres { postgres } else { sqlite }
    }
}

const SQLITE_SETUP: &str =
    "PRAGMA busy_timeout = 20000; PRAGMA synchronous = FULL; PRAGMA cache_size = -8000;";

/// Every statement has an index, but a queue's statistics are always stale, so the planner is told.
const POSTGRES_SETUP: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';";

/// Creates the file first, so that it is closed to other users.
fn sqlite_url(path: &std::path::Path) -> Result<String> {
    // Only a new file is opened: closing any descriptor would drop this process's locks on it.
    match std::fs::File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if !path.exists() => {
            Err(Error::File(format!("cannot create {}", path.display()), error))
        }
        _ => match url::Url::from_file_path(path) {
            Ok(url) => Ok(format!("sqlite://{}", url.path())),
            Err(()) => Err(Error::Refused(format!("{} is not an absolute path", path.display()))),
        },
    }
}

/// Runs our own text, which may be several statements.
async fn run(connection: &mut AnyConnection, script: String) -> Result<(), sqlx::Error> {
    sqlx::Executor::execute(connection, sqlx::AssertSqlSafe(script)).await.map(drop)
}

/// A write transaction, and the lifecycle events that it will have caused.
pub(crate) struct Tx {
    inner: Transaction<'static, Any>,
    postgres: bool,
    events: Vec<Event>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Tx {
    pub(crate) async fn execute(&mut self, sql: Sql) -> Result<()> {
        sql.execute(&mut self.inner).await
    }

    pub(crate) async fn fetch<T: for<'r> FromRow<'r, AnyRow>>(
        &mut self,
        sql: Sql,
    ) -> Result<Vec<T>> {
        sql.fetch(&mut self.inner).await
    }

    pub(crate) async fn ids(&mut self, sql: Sql) -> Result<Vec<i64>> {
        Ok(self.fetch(sql).await?.into_iter().map(|(id,)| id).collect())
    }

    pub(crate) fn transaction(&mut self) -> &mut Transaction<'static, Any> {
        &mut self.inner
    }

    pub(crate) fn announce(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Takes turns with other machines for work that depends on order. Call it before touching any
    /// row. On SQLite every transaction has its turn already.
    pub(crate) async fn serialise(&mut self) -> Result<()> {
        const LOCK: &str = "SELECT 1 FROM pg_advisory_xact_lock(hashtext('switchboard'), hashtext(current_schema()))";
        if self.postgres { self.execute(sql!(LOCK)).await } else { Ok(()) }
    }

    /// Commits, and hands back the events, which are now true.
    pub(crate) async fn commit(mut self) -> Result<Vec<Event>> {
        let rows = self.events.iter().map(|event| sql::row![event.time, event.to_json()]);
        let rows = sql::Value::rows(rows);
        self.execute(sql!("INSERT INTO switchboard_lifecycle (created_at, event) VALUES ?", rows))
            .await?;
        self.inner.commit().await?;
        Ok(self.events)
    }
}
