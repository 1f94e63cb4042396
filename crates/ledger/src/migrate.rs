//! Versioned migrations, in a table of our own, since the database may be an application's.

use crate::database::connection::Connection;
use crate::database::dialect::Dialect;
use crate::database::options::{Access, Options};
use crate::database::sql::sql;
use crate::error::{Error, Result};

/// What makes one version of the tables from the one before. A released one is never edited.
struct Migration {
    shared: &'static [&'static str],
    sqlite: &'static str,
    postgres: &'static str,
}

const MIGRATIONS: [Migration; 3] = [
    Migration {
        shared: &[include_str!("../migrations/1.sql")],
        sqlite: include_str!("../migrations/1.sqlite.sql"),
        postgres: include_str!("../migrations/1.postgres.sql"),
    },
    Migration {
        shared: &[
            include_str!("../migrations/2.sql"),
            include_str!("../migrations/2.operations.sql"),
            include_str!("../migrations/2.admin.sql"),
            include_str!("../migrations/2.github.sql"),
        ],
        sqlite: include_str!("../migrations/2.sqlite.sql"),
        postgres: include_str!("../migrations/2.postgres.sql"),
    },
    Migration {
        shared: &[
            include_str!("../migrations/3.sql"),
            include_str!("../migrations/3.endpoints.sql"),
            include_str!("../migrations/3.storage.sql"),
            include_str!("../migrations/3.intake.sql"),
            include_str!("../migrations/3.requests.sql"),
            include_str!("../migrations/3.health.sql"),
            include_str!("../migrations/3.sources.sql"),
            include_str!("../migrations/3.handlers.sql"),
            include_str!("../migrations/3.inbox.sql"),
            include_str!("../migrations/3.sending.sql"),
            include_str!("../migrations/3.portal.sql"),
        ],
        sqlite: include_str!("../migrations/3.sqlite.sql"),
        postgres: include_str!("../migrations/3.postgres.sql"),
    },
];

/// The version of the tables that this build uses.
pub const VERSION: usize = MIGRATIONS.len();

/// The names of the sessions that workers have open on PostgreSQL.
pub(crate) const WORKER_SESSIONS: &str = "SELECT DISTINCT application_name FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE 'switchboard work%'";

/// The version of the tables; 0 if there are none.
pub(crate) async fn version(connection: &mut Connection) -> Result<usize> {
    let find_table = connection.dialect().find_table("switchboard_migrations");
    if connection.script(&find_table).await?.is_empty() {
        return Ok(0);
    }
    let count = connection.script("SELECT count(*) FROM switchboard_migrations").await?;
    Ok(count.value()?.unwrap_or_default())
}

/// Whether one of the migrations creates a table with this name.
pub(crate) fn creates_table(name: &str) -> bool {
    let statement = format!("CREATE TABLE {name} (");
    MIGRATIONS.iter().flat_map(|migration| migration.shared).any(|text| text.contains(&statement))
}

/// Whether a SQLite file holds anyone else's tables.
pub(crate) const OTHERS_TABLES: &str = "SELECT 1 FROM sqlite_master
    WHERE type = 'table' AND name NOT GLOB 'switchboard_*' AND name NOT GLOB 'sqlite_*' LIMIT 1";

/// Brings tables that were `found` at some version up to date, as far as `options` allows. It writes
/// nothing if there is nothing to change.
pub(crate) async fn prepare(
    connection: &mut Connection,
    found: usize,
    options: &Options,
) -> Result<()> {
    check(found, options.access)?;
    if found < VERSION {
        apply(connection, options).await?;
    }
    if options.access != Access::Use {
        save_settings(connection, options).await?;
    }
    Ok(())
}

fn check(found: usize, access: Access) -> Result<()> {
    match found {
        _ if found > VERSION => Err(Error::TooNew { found, known: VERSION }),
        1..VERSION if access == Access::Use => Err(Error::Outdated { found, needed: VERSION }),
        _ => Ok(()),
    }
}

async fn apply(connection: &mut Connection, options: &Options) -> Result<()> {
    let dialect = connection.dialect();
    let postgres = dialect == Dialect::Postgres;
    connection.script(&dialect.begin_migration()).await?;
    connection
        .script("CREATE TABLE IF NOT EXISTS switchboard_migrations (version BIGINT PRIMARY KEY)")
        .await?;
    // Read again, now that nobody else can be migrating.
    let found = version(connection).await?;
    check(found, options.access)?;
    let is_upgrade = (1..VERSION).contains(&found);
    if is_upgrade && postgres && !connection.script(WORKER_SESSIONS).await?.is_empty() {
        return Err(Error::InUse);
    }

    for (number, migration) in (1usize..).zip(&MIGRATIONS).skip(found) {
        let shared = dialect.fill_in_types(&migration.shared.concat());
        let own = if postgres { migration.postgres } else { migration.sqlite };
        connection.script(&(shared + own)).await?;
        if number == 3 && !postgres {
            crate::fingerprint::upgrade_keys(connection).await?;
        }
        connection.fetch(sql!("INSERT INTO switchboard_migrations VALUES (?)", number)).await?;
    }
    if found == 0 {
        save_settings(connection, options).await?;
    }
    connection.script("COMMIT").await?;
    if is_upgrade && !postgres {
        allow_shrinking(connection).await?;
    }
    Ok(())
}

/// Rewrites a SQLite file that is ours alone so that it can give space back.
async fn allow_shrinking(connection: &mut Connection) -> Result<()> {
    let can_shrink = connection.script("PRAGMA auto_vacuum").await?.value()? == Some(true);
    if !can_shrink
        && connection.script(OTHERS_TABLES).await?.is_empty()
        && let Err(error) = connection.script("PRAGMA auto_vacuum = INCREMENTAL; VACUUM").await
    {
        tracing::warn!(%error, "the ledger's file will reuse the space that pruning frees, but not shrink");
    }
    Ok(())
}

async fn save_settings(connection: &mut Connection, options: &Options) -> Result<()> {
    let window = options.idempotency_window.as_millis() as i64;
    let saved = connection.script("SELECT idempotency_window FROM switchboard_settings").await?;
    if saved.value()? != Some(window) {
        let update = sql!("UPDATE switchboard_settings SET idempotency_window = ?", window);
        connection.fetch(update).await?;
    }
    Ok(())
}
