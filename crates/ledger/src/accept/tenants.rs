//! Gives an inbound message its source's tenant, and drops the duplicates that the unique index would miss.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use switchboard_api::inbox::mirror::owner_tag;

use crate::database::sql::{Value, sql};
use crate::error::{Error, Result};
use crate::handle::Tx;
use crate::records::{Kind, Record, VerifiedBy};

/// A message that may be new.
pub(super) struct Placed<'a> {
    /// Its record, with its tenant.
    pub(super) record: Cow<'a, Record>,
    pub(super) is_of_stored_source: bool,
    /// Its position among the records that were given.
    pub(super) position: usize,
}

impl Tx {
    /// Fails with [`Error::UnknownSource`] if a message's stored source is not in the ledger.
    ///
    /// The unique index has the tenant in it, and knows only the messages that are still there. So it
    /// misses an event that has been pruned, and one that came through both a file source and a tenant's.
    pub(super) async fn with_tenants<'a>(
        &mut self,
        records: &[&'a Record],
    ) -> Result<Vec<Placed<'a>>> {
        let inbound = || records.iter().filter(|one| one.kind() != Kind::Emitted);
        let (mut known, mut tenants) = (HashSet::new(), HashMap::<String, Option<String>>::new());
        if inbound().next().is_some() {
            // One statement, since a database across a network makes each one costly.
            let query = format!(
                "SELECT source {} AS source, event_id, NULL AS tenant FROM switchboard_pruned WHERE event_id IN (?)
                 UNION ALL SELECT name, '', tenant FROM switchboard_sources WHERE name IN (?)",
                self.dialect().bytewise()
            );
            let sources = HashSet::<&String>::from_iter(inbound().map(|one| &one.source));
            let event_ids = Value::list(inbound().map(|one| &one.event_id));
            for row in self.fetch(sql!(query, event_ids, Value::list(sources))).await? {
                match row.optional::<String>("tenant")? {
                    None => _ = known.insert((row.get("source")?, row.get("event_id")?)),
                    Some(tenant) => {
                        _ = tenants.insert(
                            row.get("source")?,
                            Some(tenant).filter(|name| !name.is_empty()),
                        )
                    }
                }
            }
        }
        if tenants.values().any(Option::is_some) {
            let of_tenants = inbound().filter(|one| tenants.contains_key(&one.source));
            let query = "SELECT source, event_id FROM switchboard_messages WHERE event_id IN (?)";
            for row in
                self.fetch(sql!(query, Value::list(of_tenants.map(|one| &one.event_id)))).await?
            {
                known.insert((row.get("source")?, row.get("event_id")?));
            }
        }
        // The owner is checked first. Another tenant's event under the same name can have the same id.
        let placed = records.iter().copied().enumerate().map(|one| place(one, &tenants));
        let mut placed = placed.collect::<Result<Vec<_>>>()?;
        if !known.is_empty() || !tenants.is_empty() {
            // One batch can have both copies too.
            placed.retain(|one| {
                one.record.kind() == Kind::Emitted || known.insert(one.record.inbound_id())
            });
        }
        Ok(placed)
    }
}

/// `tenants` has each stored source's tenant.
fn place<'a>(
    (position, record): (usize, &'a Record),
    tenants: &HashMap<String, Option<String>>,
) -> Result<Placed<'a>> {
    let stored = match (&record.verified_by, tenants.get(&record.source)) {
        (VerifiedBy::FileSource, _) => None,
        (VerifiedBy::Nobody, stored) => stored,
        (VerifiedBy::StoredSource(tag), Some(tenant)) if *tag == owner_tag(tenant.as_deref()) => {
            Some(tenant)
        }
        (VerifiedBy::StoredSource(_), _) => {
            return Err(Error::UnknownSource(record.source.clone()));
        }
    };
    let record = match stored {
        Some(tenant @ Some(_)) => Cow::Owned(Record { tenant: tenant.clone(), ..record.clone() }),
        _ => Cow::Borrowed(record),
    };
    Ok(Placed { record, is_of_stored_source: stored.is_some(), position })
}
