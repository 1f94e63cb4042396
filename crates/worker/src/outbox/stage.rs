//! Turns what applications have emitted into messages, with a delivery for each subscriber.
//!
//! Staged rows are deleted as they are taken, so there is no cursor for a late commit to fall behind.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use switchboard_api::store::format_time;

use crate::ledger::sql::{Value, sql, time};
use crate::ledger::{
    Accepted, BATCH_BYTES, BATCH_MESSAGES, ENDPOINT, NewMessage, OUTBOX, Record, State, Target,
};
use crate::worker::Context;
use crate::{Error, Result, storable};

/// The most deliveries that one transaction makes, unless one event has more.
const BATCH_DELIVERIES: usize = 5000;

/// The body of an emitted event. `payload` must be JSON.
pub fn render(event_type: &str, emitted_at: Timestamp, payload: &str) -> String {
    let (event_type, time) = (serde_json::Value::from(event_type), format_time(emitted_at));
    format!(r#"{{"type":{event_type},"timestamp":"{time}","data":{}}}"#, payload.trim_ascii())
}

/// The payload in such a body.
pub(crate) fn data(body: &str) -> serde_json::Result<&RawValue> {
    #[derive(Deserialize)]
    struct Body<'a> {
        #[serde(borrow)]
        data: &'a RawValue,
    }

    serde_json::from_str(body).map(|Body { data }| data)
}

pub(crate) async fn stage_all(context: Arc<Context>) -> Result<()> {
    loop {
        let mut batch = read_batch(&context).await?;
        if batch.is_empty() {
            return Ok(());
        }
        let mut tx = context.ledger.begin().await?;
        tx.serialise().await?;
        // Another worker may have taken some since they were read.
        let ids = Value::list(batch.iter().map(|(id, _)| *id));
        let ours = tx
            .ids(sql!("DELETE FROM switchboard_staged WHERE id IN (?) RETURNING id", ids))
            .await?;
        batch.retain(|(id, _)| ours.contains(id));
        let targets = tx
            .accept(batch.into_iter().map(|(_, message)| message).collect(), context.now())
            .await?;
        context.accepted(Accepted { events: tx.commit().await?, targets });
    }
}

async fn read_batch(context: &Context) -> Result<Vec<(i64, NewMessage)>> {
    let ledger = &context.ledger;
    let sizes: Vec<(i64, i64)> = ledger
        .read(sql!("SELECT id, size FROM switchboard_staged ORDER BY id LIMIT ?", BATCH_MESSAGES))
        .await?;
    if sizes.is_empty() {
        return Ok(Vec::new());
    }
    let ids = Value::list(sizes.into_iter().scan(0, |bytes, (id, size)| {
        let fits = *bytes < BATCH_BYTES;
        *bytes += size as usize;
        fits.then_some(id)
    }));

    // As bytes, since SQLite lets an application store text that is not UTF-8.
    let columns = ["event_id", "tenant", "event_type", "payload"].map(|name| {
        ledger.dialect(format!("CAST({name} AS BLOB)"), format!("convert_to({name}, 'UTF8')"))
    });
    let query = format!(
        "SELECT id, emitted_at, {} FROM switchboard_staged WHERE id IN (?) ORDER BY id",
        columns.join(", ")
    );
    type Columns = (i64, i64, Vec<u8>, Vec<u8>, Vec<u8>, Vec<u8>);

    let (mut batch, mut deliveries, mut subscribers) = (Vec::new(), 0, HashMap::new());
    for (id, emitted_at, event_id, tenant, event_type, payload) in
        ledger.read::<Columns>(sql!(query, ids)).await?
    {
        let readable =
            [&tenant, &event_type, &payload].iter().all(|bytes| str::from_utf8(bytes).is_ok())
                && serde_json::from_slice::<IgnoredAny>(&payload).is_ok();
        let (event_id, event_type, emitted_at) =
            (storable(&event_id), storable(&event_type), time(emitted_at));
        let tenant = Some(storable(&tenant)).filter(|tenant| !tenant.is_empty());
        let all = match subscribers.entry((event_type.clone(), tenant.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(
                context
                    .endpoints
                    .subscribed(&event_type, tenant.as_deref())
                    .await
                    .map_err(Error::Endpoints)?,
            ),
        };
        let targets: Vec<_> =
            (all.iter().filter(|subscriber| readable && subscriber.wants(emitted_at)))
                .map(|one| Target {
                    name: [ENDPOINT, &one.id].concat(),
                    url: Some(one.url.clone()),
                    lane: None,
                })
                .collect();
        let state = match (readable, targets.is_empty()) {
            (false, _) => {
                tracing::error!(
                    event_id,
                    "an emitted event is not JSON in UTF-8; it is kept as failed and not sent"
                );
                State::Failed
            }
            (true, true) => State::Processed,
            (true, false) => State::Pending,
        };
        deliveries += targets.len();
        let body = render(&event_type, emitted_at, &storable(&payload));
        let record = Record {
            tenant,
            event_type: Some(event_type),
            state,
            ..Record::new(OUTBOX, event_id, emitted_at)
        };
        batch.push((id, NewMessage { record, body, targets }));
        if deliveries >= BATCH_DELIVERIES {
            break;
        }
    }
    Ok(batch)
}
