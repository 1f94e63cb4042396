//! The refused requests that are kept. Strangers can write them, so their total size is limited.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::counts::RefusalCount;
use crate::accept::NewMessage;
use crate::database::rows::{FromRow, Row};
use crate::database::sql::{Value, row, sql};
use crate::error::Result;
use crate::handle::{Ledger, Tx};

/// The least that a request counts for, which bounds their number.
const MIN_BYTES: usize = 4000;
/// The reason under which requests are counted that were kept and then had to go.
const NO_ROOM: &str = "no_room";

/// A refused request. Nothing in it has been verified.
#[derive(Debug, Clone)]
pub struct RefusedRequest {
    /// Its id. Ids sort in the order of arrival.
    pub receipt: String,
    /// The source that refused it.
    pub source: String,
    /// If that is a stored source, the tag of the tenant that it had when it refused the request. After
    /// a restore, the source's name can have another tenant.
    pub owner: Option<String>,
    /// The name of the node that it came to.
    pub node: String,
    /// When it arrived.
    pub received_at: Timestamp,
    /// The status that it got.
    pub status: u16,
    /// Why it was refused.
    pub reason: String,
    /// The request as text. It is empty if it was not asked for.
    pub request: String,
}

/// Which kept requests to read. Every part that is given must hold.
#[derive(Debug, Clone, Default)]
pub struct RefusedSelection<'a> {
    /// Of this source.
    pub source: Option<&'a str>,
    /// With this [`owner`](RefusedRequest::owner).
    pub owner: Option<&'a str>,
    /// With another owner than this one, or with none.
    pub except_owner: Option<&'a str>,
    /// With this id.
    pub receipt: Option<&'a str>,
    /// That got this status.
    pub status: Option<u16>,
    /// With this text somewhere in the request.
    pub text: Option<&'a str>,
    /// That come after the request with this id, in the order of reading.
    pub after: Option<&'a str>,
    /// Whether to start with the oldest, and not the newest.
    pub oldest_first: bool,
    /// Whether to read the requests themselves.
    pub with_requests: bool,
}

impl Ledger {
    /// The selected requests.
    pub async fn refused_requests(
        &self,
        selection: &RefusedSelection<'_>,
        limit: usize,
    ) -> Result<Vec<RefusedRequest>> {
        let request = if selection.with_requests { "request" } else { "'' AS request" };
        let (beyond, order) = if selection.oldest_first { (">", "ASC") } else { ("<", "DESC") };
        let query = sql!(format!(
            "SELECT receipt, source, owner, node, received_at, status, reason, {request} FROM switchboard_refused WHERE TRUE"
        ))
        .and("source = ?", selection.source)
        .and("owner = ?", selection.owner)
        .and("coalesce(owner, '') <> ?", selection.except_owner)
        .and("receipt = ?", selection.receipt)
        .and("status = ?", selection.status)
        .and(&format!("receipt {beyond} ?"), selection.after)
        .and(&self.dialect().holds("request"), selection.text)
        .then(sql!(format!("ORDER BY receipt {order} LIMIT ?"), limit));
        self.read(query).await?.records()
    }

    /// How many requests each source has kept, and how many bytes those count for.
    pub async fn refused_usage(&self) -> Result<BTreeMap<String, (usize, usize)>> {
        let rows = self.read(sql!(USAGE)).await?.into_iter();
        rows.map(|row| Ok((row.get("source")?, (row.get("requests")?, row.get("bytes")?))))
            .collect()
    }

    /// Keeps the requests that are new. If all sources then hold more than `limit` bytes, the sources
    /// that hold the most lose their newest requests, so a flood never pushes out what came before it.
    pub async fn keep_refused(
        &self,
        requests: &[RefusedRequest],
        limit: usize,
        now: Timestamp,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        let rows = requests.iter().map(|one| {
            let size = one.request.len().max(MIN_BYTES);
            row![
                &one.receipt,
                &one.source,
                one.owner.as_ref(),
                &one.node,
                one.received_at,
                one.status,
                size,
                &one.reason,
                &one.request
            ]
        });
        let insert = "INSERT INTO switchboard_refused (receipt, source, owner, node, received_at, status, size, reason, request)
            VALUES ? ON CONFLICT DO NOTHING";
        tx.execute(sql!(insert, Value::rows(rows))).await?;
        tx.trim_refused(limit, now).await?;
        tx.commit().await.map(drop)
    }

    /// Replaces kept requests with the messages that they turned out to hold. A request that has gone
    /// meanwhile gives none. Returns how many messages were new, and how many were duplicates.
    pub async fn accept_recovered(
        &self,
        source: &str,
        recovered: &[(String, Vec<NewMessage>)],
        now: Timestamp,
    ) -> Result<(usize, usize)> {
        let mut tx = self.begin_in_turn().await?;
        let gone = tx.delete_refused(recovered.iter().map(|(receipt, _)| receipt)).await?;
        let messages = recovered.iter().filter(|(receipt, _)| gone.contains(receipt));
        let messages: Vec<_> = messages.flat_map(|(_, messages)| messages).collect();
        let offered = messages.len();
        let stored = tx.accept(messages, usize::MAX, now).await?.stored;
        tx.audit_messages("recover", &format!("source:{source}"), stored).await?;
        tx.commit().await.map(|_| (stored, offered - stored))
    }

    /// Deletes kept requests for good, and says how many there were. The audit trail gets `action`
    /// and `object`.
    pub async fn discard_refused(
        &self,
        receipts: &[String],
        action: &str,
        object: &str,
    ) -> Result<usize> {
        let mut tx = self.freeing_room().begin().await?;
        let count = tx.delete_refused(receipts).await?.len();
        tx.note_erasure().await?;
        tx.audit(action, object, None, Some(serde_json::json!({ "refused_requests": count })))
            .await?;
        tx.commit().await.map(|_| count)
    }
}

const USAGE: &str = "SELECT source, count(*) AS requests, CAST(sum(size) AS BIGINT) AS bytes
    FROM switchboard_refused GROUP BY source";

impl Tx {
    async fn delete_refused(
        &mut self,
        receipts: impl IntoIterator<Item = &String>,
    ) -> Result<HashSet<String>> {
        let delete = "DELETE FROM switchboard_refused WHERE receipt IN (?) RETURNING receipt";
        Ok(HashSet::from_iter(self.fetch(sql!(delete, Value::list(receipts))).await?.column()?))
    }

    async fn trim_refused(&mut self, limit: usize, now: Timestamp) -> Result<()> {
        let usage = self.fetch(sql!(USAGE)).await?.into_iter();
        let usage: Result<Vec<(usize, String)>> =
            usage.map(|row| Ok((row.get("bytes")?, row.get("source")?))).collect();
        let mut usage = usage?;
        usage.sort();
        // From the smallest up, each source may have an equal part of what those before it left.
        let (mut left, sources) = (limit, usage.len());
        for (position, (mut bytes, source)) in usage.into_iter().enumerate() {
            let share = left / (sources - position);
            if bytes > share {
                let newest = "SELECT receipt, size FROM switchboard_refused WHERE source = ? ORDER BY receipt DESC";
                let mut dropped = Vec::<String>::new();
                for row in self.fetch(sql!(newest, &source)).await? {
                    if bytes > share {
                        bytes = bytes.saturating_sub(row.get("size")?);
                        dropped.push(row.get("receipt")?);
                    }
                }
                let not_kept = self.delete_refused(&dropped).await?.len();
                self.count_refusals(
                    &[RefusalCount { source, reason: NO_ROOM.into(), refused: 0, not_kept }],
                    now,
                )
                .await?;
            }
            left = left.saturating_sub(bytes);
        }
        Ok(())
    }
}

impl FromRow for RefusedRequest {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            receipt: row.get("receipt")?,
            source: row.get("source")?,
            owner: row.optional("owner")?,
            node: row.get("node")?,
            received_at: row.get("received_at")?,
            status: row.get("status")?,
            reason: row.get("reason")?,
            request: row.get("request")?,
        })
    }
}
