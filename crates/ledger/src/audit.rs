//! The audit trail: who changed what, and who read a secret.
//!
//! An entry is written in the transaction that makes the change, if the handle has an
//! [`Author`](crate::Author). No entry holds a secret or a payload.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value as Json;
use utoipa::ToSchema;

use crate::database::rows::{FromRow, Row};
use crate::database::sql::sql;
use crate::error::Result;
use crate::handle::{Ledger, Tx};

/// One change, or one reading of a secret.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct AuditEntry {
    /// Later entries have higher ids.
    pub id: i64,
    /// When it was done.
    pub time: Timestamp,
    /// A token's name, a user's name, or `worker`.
    pub actor: String,
    /// What was done, such as `update`, `rotate` or `read_secret`.
    pub action: String,
    /// What it was done to, such as `endpoint:3`, `token:shop` or `messages`.
    pub object: String,
    /// Whose that is.
    pub tenant: Option<String>,
    /// For an action on messages, how many it changed.
    pub messages: Option<usize>,
    /// The `old` and `new` value of each field that changed, or an action's filter.
    #[schema(value_type = Option<Object>)]
    pub details: Option<Json>,
}

impl AuditEntry {
    /// Its count and its details as short phrases, such as `rate: "5/s" → "10/s"`.
    pub fn changes(&self) -> Vec<String> {
        let details = self
            .details
            .iter()
            .filter_map(Json::as_object)
            .flatten()
            .filter(|(_, value)| !value.is_null());
        let details = details.map(|(name, value)| match (value.get("old"), value.get("new")) {
            (Some(Json::Null), Some(new)) if new.is_object() => format!("{name}: added"),
            (Some(old), Some(new)) if old.is_object() => {
                format!("{name}: {}", if new.is_null() { "removed" } else { "changed" })
            }
            (Some(Json::Null), Some(new)) => format!("{name}: {new}"),
            (Some(old), Some(new)) => format!("{name}: {old} → {new}"),
            _ => format!("{name}: {value}"),
        });
        self.messages.map(|count| format!("messages: {count}")).into_iter().chain(details).collect()
    }
}

/// Which entries to read. Every part that is given must hold.
#[derive(Debug, Clone, Default)]
pub struct AuditSelection {
    /// By this actor.
    pub actor: Option<String>,
    /// About this object, or about any of this kind, such as `endpoint`.
    pub object: Option<String>,
    /// About this tenant's things.
    pub tenant: Option<String>,
    /// At or after this time.
    pub since: Option<Timestamp>,
    /// Before this time.
    pub until: Option<Timestamp>,
    /// With an id below this.
    pub before: Option<i64>,
}

impl Ledger {
    /// The selected entries, newest first.
    pub async fn audit_trail(
        &self,
        selection: &AuditSelection,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let mut query = sql!("SELECT * FROM switchboard_audit WHERE TRUE")
            .and("actor = ?", selection.actor.as_ref())
            .and("tenant = ?", selection.tenant.as_ref())
            .and("done_at >= ?", selection.since)
            .and("done_at < ?", selection.until)
            .and("id < ?", selection.before);
        query = match &selection.object {
            Some(object) if !object.contains(':') => query
                .then(sql!("AND"))
                .then(self.dialect().fits("object || ':'", &format!("{object}:*"))),
            object => query.and("object = ?", object.as_ref()),
        };
        self.read(query.then(sql!("ORDER BY id DESC LIMIT ?", limit))).await?.records()
    }

    /// Records something that changes nothing in the ledger, such as reading a secret.
    pub async fn audit(
        &self,
        action: &str,
        object: &str,
        tenant: Option<&str>,
        details: Option<Json>,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.audit(action, object, tenant, details).await?;
        tx.commit().await.map(drop)
    }

    /// Records that files were erased from a state directory. This works on a nearly full disk too.
    pub async fn audit_erased_files(&self, tenant: Option<&str>, files: usize) -> Result<()> {
        let mut tx = self.freeing_room().begin().await?;
        let details = serde_json::json!({ "files": files });
        tx.audit("erase", "state_directory", tenant, Some(details)).await?;
        tx.commit().await.map(drop)
    }

    /// Records that the author exports the messages that its filter matches. This works below the floor
    /// of free space too, since an export may come before an erasure that makes room.
    pub async fn audit_export(&self) -> Result<()> {
        let mut tx = self.freeing_room().begin().await?;
        let Some(author) = tx.author.clone() else { return Ok(()) };
        let filter = author.filter.as_deref().and_then(|text| serde_json::from_str(text).ok());
        tx.audit("export", "messages", author.tenant.as_deref(), filter).await?;
        tx.commit().await.map(drop)
    }
}

impl Tx {
    pub(crate) async fn audit(
        &mut self,
        action: &str,
        object: &str,
        tenant: Option<&str>,
        details: Option<Json>,
    ) -> Result<()> {
        let Some(author) = self.author.clone() else { return Ok(()) };
        let insert =
            "INSERT INTO switchboard_audit (done_at, actor, action, object, tenant, details)
            VALUES (?, ?, ?, ?, ?, ?)";
        let details = details.map(|details| details.to_string());
        self.execute(sql!(insert, Timestamp::now(), &author.actor, action, object, tenant, details))
            .await
    }

    /// Adds to the one entry that stands for all of the author's action on many messages.
    pub(crate) async fn audit_messages(
        &mut self,
        action: &str,
        object: &str,
        count: usize,
    ) -> Result<()> {
        let Some(author) = self.author.clone().filter(|_| count > 0) else { return Ok(()) };
        self.execute(sql!(
            "INSERT INTO switchboard_audit AS a (done_at, actor, action, object, tenant, messages, run, details)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT (run) DO UPDATE SET messages = a.messages + excluded.messages",
            Timestamp::now(),
            &author.actor,
            action,
            object,
            author.tenant.as_ref(),
            count,
            &author.run,
            author.filter.as_ref()
        ))
        .await
    }
}

impl FromRow for AuditEntry {
    fn from_row(row: &Row) -> Result<Self> {
        let details = row.optional::<String>("details")?;
        Ok(Self {
            id: row.get("id")?,
            time: row.get("done_at")?,
            actor: row.get("actor")?,
            action: row.get("action")?,
            object: row.get("object")?,
            tenant: row.optional("tenant")?,
            messages: row.optional("messages")?,
            details: details.and_then(|text| serde_json::from_str(&text).ok()),
        })
    }
}
