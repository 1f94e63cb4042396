//! Catching up with GitHub: whose turn it is, how far each hook is checked, and what was missed.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::database::rows::{FromRow, Row};
use crate::database::sql::{Sql, Value, row, sql};
use crate::error::Result;
use crate::handle::Ledger;

/// Stands for every hook: its row says who has the turn, and how the last one ended.
const EVERY_HOOK: &str = "*";
const COLUMNS: &str = "guid, hook, delivery_id, delivered_at, event, status, asks, next_ask_at";
/// How many of those given up on a status names.
const NAMED: usize = 20;

/// A delivery that GitHub has recorded no success for.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct MissedDelivery {
    /// Its `X-GitHub-Delivery`, which all its attempts share.
    pub guid: String,
    /// The hook's path in GitHub's API, such as `app/hook`.
    pub hook: String,
    /// GitHub's id for one of its attempts.
    pub delivery_id: u64,
    /// When GitHub first tried.
    pub delivered_at: Timestamp,
    /// Its event, such as `pull_request`.
    pub event: String,
    /// How the last attempt ended, in GitHub's words.
    pub status: String,
    /// How often GitHub has been asked to send it again.
    pub asks: usize,
    /// When it may be asked for next, or counts as given up on.
    pub next_ask_at: Timestamp,
}

impl MissedDelivery {
    /// How often one is asked for.
    pub const MAX_ASKS: usize = 6;
}

/// How catching up with GitHub stands.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[non_exhaustive]
pub struct GitHubStatus {
    /// When the last check ended.
    pub checked_at: Option<Timestamp>,
    /// What went wrong in it.
    pub error: Option<String>,
    /// Missed deliveries that are still being asked for.
    pub waiting: usize,
    /// Those that are not.
    pub given_up: usize,
    /// The newest twenty of those.
    pub newest_given_up: Vec<MissedDelivery>,
}

/// The right to call GitHub, which one process has at a time.
pub struct GitHubTurn {
    /// Also proves that the turn is still ours, since whoever takes it over changes it.
    until: Timestamp,
}

impl Ledger {
    /// Takes the turn, unless someone has it or one has ended after `unless_ended_after`.
    pub async fn take_github_turn(
        &self,
        now: Timestamp,
        until: Timestamp,
        unless_ended_after: Timestamp,
    ) -> Result<Option<GitHubTurn>> {
        let take = sql!(
            "INSERT INTO switchboard_github_hooks AS h (hook, checked_until, claimed_until) VALUES (?, 0, ?)
             ON CONFLICT (hook) DO UPDATE SET claimed_until = excluded.claimed_until
             WHERE h.claimed_until <= ? AND h.checked_until <= ? RETURNING hook",
            EVERY_HOOK,
            until,
            now,
            unless_ended_after
        );
        Ok(self.changes_a_row(take).await?.then_some(GitHubTurn { until }))
    }

    /// Keeps the turn for longer, and says whether it was still ours.
    pub async fn extend_github_turn(
        &self,
        turn: &mut GitHubTurn,
        until: Timestamp,
    ) -> Result<bool> {
        let extend = sql!(
            "UPDATE switchboard_github_hooks SET claimed_until = ? WHERE hook = ? AND claimed_until = ? RETURNING hook",
            until,
            EVERY_HOOK,
            turn.until
        );
        let extended = self.changes_a_row(extend).await?;
        if extended {
            turn.until = until;
        }
        Ok(extended)
    }

    /// Gives the turn up, to be taken again from `free_at` on.
    pub async fn end_github_turn(
        &self,
        turn: GitHubTurn,
        now: Timestamp,
        free_at: Timestamp,
        error: Option<String>,
    ) -> Result<()> {
        let end = sql!(
            "UPDATE switchboard_github_hooks SET checked_until = ?, claimed_until = ?, error = ?
             WHERE hook = ? AND claimed_until = ? RETURNING hook",
            now,
            free_at,
            error,
            EVERY_HOOK,
            turn.until
        );
        self.changes_a_row(end).await.map(drop)
    }

    /// The time of the newest delivery that has been seen of a hook.
    pub async fn github_checked_until(&self, hook: &str) -> Result<Option<Timestamp>> {
        let query = sql!("SELECT checked_until FROM switchboard_github_hooks WHERE hook = ?", hook);
        self.read(query).await?.value()
    }

    /// Every delivery that is known to be missing from a hook.
    pub async fn github_missed(&self, hook: &str) -> Result<Vec<MissedDelivery>> {
        let query = format!("SELECT {COLUMNS} FROM switchboard_github_missed WHERE hook = ?");
        self.read(sql!(query, hook)).await?.records()
    }

    /// Stores what a look at a hook's deliveries found: those that are newly missed or have changed,
    /// the guids of those that have since arrived, and how far it is now checked.
    pub async fn record_github_check(
        &self,
        hook: &str,
        changed: &[MissedDelivery],
        arrived: &[String],
        checked_until: Option<Timestamp>,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.execute(store(changed)).await?;
        let forget = "DELETE FROM switchboard_github_missed WHERE hook = ? AND guid IN (?)";
        tx.execute(sql!(forget, hook, Value::list(arrived))).await?;
        tx.execute(sql!(
            "INSERT INTO switchboard_github_hooks (hook, checked_until, claimed_until) VALUES ?
             ON CONFLICT (hook) DO UPDATE SET checked_until = excluded.checked_until",
            Value::rows(checked_until.map(|time| row![hook, time, 0_i64]))
        ))
        .await?;
        tx.commit().await.map(drop)
    }

    /// Stores a missed delivery after GitHub has been asked for it.
    pub async fn record_github_ask(&self, asked: &MissedDelivery) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.execute(store(std::slice::from_ref(asked))).await?;
        tx.commit().await.map(drop)
    }

    /// Forgets the missed deliveries that nothing has happened to since `before`.
    pub async fn forget_github_missed(&self, before: Timestamp) -> Result<()> {
        let forget = "DELETE FROM switchboard_github_missed WHERE next_ask_at < ? RETURNING guid";
        self.changes_a_row(sql!(forget, before)).await.map(drop)
    }

    /// How catching up stands.
    pub async fn github_status(&self, now: Timestamp) -> Result<GitHubStatus> {
        let given_up = "FROM switchboard_github_missed WHERE asks >= ? AND next_ask_at <= ?";
        let newest =
            format!("SELECT {COLUMNS} {given_up} ORDER BY delivered_at DESC, guid LIMIT ?");
        let count = format!("SELECT count(*) {given_up}");
        let all = sql!("SELECT count(*) FROM switchboard_github_missed");
        let all: usize = self.read(all).await?.value()?.unwrap_or_default();
        let given_up = self
            .read(sql!(count, MissedDelivery::MAX_ASKS, now))
            .await?
            .value()?
            .unwrap_or_default();
        let mut status = GitHubStatus {
            checked_at: None,
            error: None,
            waiting: all.saturating_sub(given_up),
            given_up,
            newest_given_up: self
                .read(sql!(newest, MissedDelivery::MAX_ASKS, now, NAMED))
                .await?
                .records()?,
        };
        let last = "SELECT checked_until, error FROM switchboard_github_hooks WHERE hook = ? AND checked_until > 0";
        for row in self.read(sql!(last, EVERY_HOOK)).await? {
            status.checked_at = row.optional("checked_until")?;
            status.error = row.optional("error")?;
        }
        Ok(status)
    }

    /// Commits one statement, and says whether it returned a row.
    async fn changes_a_row(&self, statement: Sql) -> Result<bool> {
        let mut tx = self.begin().await?;
        let changed = !tx.fetch(statement).await?.is_empty();
        tx.commit().await.map(|_| changed)
    }
}

fn store(deliveries: &[MissedDelivery]) -> Sql {
    let rows = deliveries.iter().map(|one| {
        // The column is signed, and holds the same 64 bits.
        let id = one.delivery_id.cast_signed();
        row![
            &one.guid,
            &one.hook,
            id,
            one.delivered_at,
            &one.event,
            &one.status,
            one.asks,
            one.next_ask_at
        ]
    });
    let upsert = format!(
        "INSERT INTO switchboard_github_missed ({COLUMNS}) VALUES ? ON CONFLICT (guid, hook)
         DO UPDATE SET status = excluded.status, asks = excluded.asks, next_ask_at = excluded.next_ask_at"
    );
    sql!(upsert, Value::rows(rows))
}

impl FromRow for MissedDelivery {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            guid: row.get("guid")?,
            hook: row.get("hook")?,
            delivery_id: row.get::<i64>("delivery_id")?.cast_unsigned(),
            delivered_at: row.get("delivered_at")?,
            event: row.get("event")?,
            status: row.get("status")?,
            asks: row.get("asks")?,
            next_ask_at: row.get("next_ask_at")?,
        })
    }
}
