//! The ledger's part in erasing inbound messages that it has not stored yet, and copies kept elsewhere.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use switchboard_api::inbox::mirror::owner_tag;
use switchboard_api::pattern;

use super::batch::{Acting, BATCH_MESSAGES, Batch};
use crate::accept::NewMessage;
use crate::database::sql::{Sql, Value, sql};
use crate::error::Result;
use crate::find::Selection;
use crate::handle::{Ledger, despite_deadlocks};
use crate::records::{OUTBOX, Record, State, VerifiedBy};
use crate::sources::SourceSelection;

/// An inbound message's source and event id.
type InboundId = (String, String);

impl Selection {
    /// Whether any inbound message can match.
    pub fn includes_inbound(&self) -> bool {
        !self.is_limited_to_emitted()
            && (!self.is_limited_to_stored_sources() || self.may_reach_a_stored_source)
    }

    fn is_limited_to_emitted(&self) -> bool {
        self.source.as_deref() == Some(OUTBOX)
            || self.target.as_ref().is_some_and(|target| target.endpoint_id().is_some())
    }

    /// Whether any refused request can match. A tenant can have some although it has no source left.
    pub fn may_mean_refused_requests(&self) -> bool {
        !self.is_limited_to_emitted() && !self.needs_stored_message()
    }

    /// Whether an inbound message can match only if it is from a stored source.
    pub fn is_limited_to_stored_sources(&self) -> bool {
        self.has_stored_name
            || self.stored_sources.is_some()
            || self.tenant.as_ref().is_some_and(|tenant| !tenant.is_empty())
    }

    /// Whether an inbound message from this source can match.
    pub fn includes_source(&self, source: &str) -> bool {
        self.source.as_ref().is_none_or(|wanted| wanted == source)
            && (!self.is_limited_to_stored_sources()
                || self.source_names.iter().any(|names| names.contains_key(source)))
    }

    /// Whether something can match that came to `source` while its owner had the tag `owner`. A file source
    /// has no owner. After a restore, a name can have another owner than it had, so the tag decides.
    pub fn includes_owned(&self, source: &str, owner: Option<&str>) -> bool {
        let is_in_reach = || match self.tenant.as_deref().filter(|tenant| !tenant.is_empty()) {
            Some(tenant) => {
                owner == Some(&owner_tag(Some(tenant)))
                    && self.stored_sources.iter().all(|all| pattern::matches_any(all, source))
            }
            None => (self.source_names.as_ref().and_then(|names| names.get(source)))
                .is_some_and(|tenant| owner == Some(&owner_tag(tenant.as_deref()))),
        };
        self.source.as_ref().is_none_or(|wanted| wanted == source)
            && (!self.is_limited_to_stored_sources() || is_in_reach())
    }

    /// Whether it asks for something that only a stored message has, such as an id or a state.
    pub fn needs_stored_message(&self) -> bool {
        !self.ids.is_empty()
            || self.before.is_some()
            || self.state.is_some()
            || self.concerns_deliveries()
    }

    /// Whether it means something that was received at this time.
    pub fn includes_time(&self, received_at: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= received_at)
            && self.until.is_none_or(|until| received_at < until)
    }

    /// Gives an inbound message that is not in the ledger the tenant that it will have there.
    pub fn give_tenant(&self, record: &mut Record) {
        if !record.may_get_a_tenant() {
            return;
        }
        let present =
            self.source_names.as_ref().and_then(|names| names.get(&record.source)?.clone());
        record.tenant = match &record.verified_by {
            VerifiedBy::StoredSource(tag) => [present, self.tenant.clone()]
                .into_iter()
                .flatten()
                .find(|tenant| !tenant.is_empty() && owner_tag(Some(tenant)) == *tag),
            _ => present,
        };
    }

    /// Whether it means an inbound message that is not in the ledger, and has been through
    /// [`Self::give_tenant`]. It fails if `message_test` does, or would see the wrong tenant.
    pub fn matches_unstored(
        &self,
        NewMessage { record, body, .. }: &NewMessage,
    ) -> Result<bool, String> {
        let fits = |wanted: &Option<String>, found: &Option<String>| match (wanted, found) {
            (Some(wanted), Some(found)) => pattern::matches(wanted, found),
            (wanted, _) => wanted.is_none(),
        };
        let has_source = match &record.verified_by {
            VerifiedBy::Nobody => self.includes_source(&record.source),
            VerifiedBy::FileSource => self.includes_owned(&record.source, None),
            // With a tag that is no known tenant's, it still does not belong among those with no tenant.
            VerifiedBy::StoredSource(tag) => {
                self.includes_owned(&record.source, Some(tag))
                    && (self.tenant.as_deref() != Some("") || *tag == owner_tag(None))
            }
        };
        let matches = !self.needs_stored_message()
            && has_source
            && self.tenant.as_deref().is_none_or(|it| it == record.tenant.as_deref().unwrap_or(""))
            && self.event_id.as_ref().is_none_or(|id| *id == record.event_id)
            && fits(&self.event_type, &record.event_type)
            && fits(&self.subject, &record.subject)
            && self.includes_time(record.received_at)
            && self.payload.as_ref().is_none_or(|test| test.passes_in(record, body));
        let Some(test) = self.message_test.as_ref().filter(|_| matches) else { return Ok(matches) };
        match &record.verified_by {
            VerifiedBy::StoredSource(tag) if *tag != owner_tag(record.tenant.as_deref()) => {
                Err(format!("the tenant of the source `{}` is not known", record.source))
            }
            _ => test(record, body),
        }
    }
}

impl Ledger {
    /// Fills in a selection's `source_names`, if it needs them.
    pub async fn name_sources(&self, selection: Selection) -> Result<Selection> {
        if selection.source.as_deref() == Some(OUTBOX) {
            return Ok(selection);
        }
        // To select the messages with no tenant, it takes knowing which sources have one.
        let tenant = selection.tenant.as_deref().filter(|tenant| !tenant.is_empty());
        let patterns = selection.stored_sources.as_deref();
        let sources = SourceSelection { tenant, patterns, after: None, with_removed: true };
        let names = self.stored_source_tenants(sources).await?;
        // After a restore, a tenant can have events under a name that is now another tenant's.
        let any = sql!("SELECT 1 FROM switchboard_sources LIMIT 1");
        let may_reach_a_stored_source =
            !names.is_empty() || tenant.is_some() && !self.read(any).await?.is_empty();
        Ok(Selection {
            source_names: Some(Arc::new(names)),
            may_reach_a_stored_source,
            ..selection
        })
    }

    /// Stores inbound messages as already erased, so that a worker drops them as duplicates. Returns
    /// how many were new to the ledger, which is left as it is for the others.
    pub async fn erase_unstored(&self, records: &[Record], acting: Acting<'_>) -> Result<usize> {
        let (ledger, mut total) = (self.freeing_room(), 0);
        for batch in records.chunks(BATCH_MESSAGES) {
            let count = match acting.dry_run {
                true => self.count_new(batch).await?,
                false => despite_deadlocks(|| ledger.store_erased(batch, acting.actor)).await?,
            };
            (acting.progress)(count);
            total += count;
        }
        Ok(total)
    }

    /// Says of each of these inbound messages whether the ledger has erased it.
    pub async fn erased_among(
        &self,
        records: &[&Record],
    ) -> Result<impl Fn(&Record) -> bool + use<>> {
        let mut tenants = HashMap::<InboundId, String>::new();
        for batch in records.chunks(BATCH_MESSAGES) {
            let query = with_event_ids("source, event_id, tenant", batch.iter().copied());
            for row in self.read(query.then(sql!("AND m.erased_at IS NOT NULL"))).await? {
                tenants.insert((row.get("source")?, row.get("event_id")?), row.get("tenant")?);
            }
        }
        Ok(move |record: &Record| match (tenants.get(&record.inbound_id()), &record.verified_by) {
            // Another tenant's event can have the same id, under a name that a restore gave away.
            (Some(tenant), VerifiedBy::StoredSource(tag)) => {
                tenant.is_empty() || *tag == owner_tag(Some(tenant))
            }
            (found, _) => found.is_some(),
        })
    }

    /// How many different inbound messages among `records` the ledger does not know.
    pub async fn count_new(&self, records: &[Record]) -> Result<usize> {
        let mut seen = self.known_among(records).await?;
        Ok(records.iter().filter(|record| seen.insert(record.inbound_id())).count())
    }

    /// Includes each of the inbound messages that the ledger has, or has pruned and remembers.
    pub async fn known_among(&self, records: &[Record]) -> Result<HashSet<InboundId>> {
        let pruned = sql!(
            "UNION ALL SELECT source, event_id FROM switchboard_pruned WHERE event_id IN (?)",
            Value::list(records.iter().map(|record| &record.event_id))
        );
        self.inbound_ids(with_event_ids("source, event_id", records.iter()).then(pruned)).await
    }

    async fn store_erased(&self, records: &[Record], actor: &str) -> Result<usize> {
        let names =
            Vec::from_iter(HashSet::<_>::from_iter(records.iter().map(|record| &record.source)));
        let sources = self.stored_sources_named(&names).await?.into_iter();
        let owners = HashMap::<_, _>::from_iter(
            sources.map(|one| (one.name, owner_tag(one.tenant.as_deref()))),
        );
        let empty = |record: &Record| NewMessage {
            record: Record {
                state: State::Cancelled,
                event_type: record.event_type.clone(),
                // A restore may have lost its stored source, or given the name away. That must not stop the
                // erasure, and what is left of the message then belongs to no tenant.
                verified_by: match &record.verified_by {
                    VerifiedBy::StoredSource(tag) if owners.get(&record.source) != Some(tag) => {
                        VerifiedBy::FileSource
                    }
                    other => other.clone(),
                },
                ..Record::new(&record.source, record.event_id.clone(), record.received_at)
            },
            body: String::new(),
            deliveries: Vec::new(),
        };
        let messages: Vec<_> = records.iter().map(empty).collect();
        let mut tx = self.begin_in_turn().await?;
        tx.accept(messages.iter().collect(), usize::MAX, Timestamp::now()).await?;
        // No other message has an empty body and has not been erased.
        let just_stored = with_event_ids(Record::COLUMNS, records.iter())
            .then(sql!("AND m.size = 0 AND m.erased_at IS NULL"));
        let batch = Batch { messages: tx.fetch(just_stored).await?.records()?, ..Batch::default() };
        let count = tx.erase(&batch, actor, self.dialect()).await?;
        tx.commit().await.map(|_| count)
    }

    async fn inbound_ids(&self, query: Sql) -> Result<HashSet<InboundId>> {
        let rows = self.read(query).await?.into_iter();
        rows.map(|row| Ok((row.get("source")?, row.get("event_id")?))).collect()
    }
}

impl Record {
    /// What tells an inbound message from all others, before it has an id.
    pub fn inbound_id(&self) -> InboundId {
        (self.source.clone(), self.event_id.clone())
    }
}

/// Selects the messages `m`, of any source, that have the event id of one of `records`.
fn with_event_ids<'a>(columns: &str, records: impl Iterator<Item = &'a Record>) -> Sql {
    let query = format!("SELECT {columns} FROM switchboard_messages m WHERE m.event_id IN (?)");
    sql!(query, Value::list(records.map(|record| &record.event_id)))
}
