//! The event catalogue, without its archived types.

use switchboard_portal_api::PortalEventType;

use crate::Operations;
use crate::catalogue::EventType;
use crate::error::{Error, Result};
use crate::page::{Page, Paging};
use crate::slice::Span;

const LISTED_CHARACTERS: usize = 300;

impl Operations {
    /// The types that a customer can subscribe to, in order of name.
    pub async fn portal_event_types(&self, paging: &Paging) -> Result<Page<PortalEventType>> {
        let listed = |one: EventType| PortalEventType {
            name: one.name,
            description: match one.description.char_indices().nth(LISTED_CHARACTERS) {
                Some((end, _)) => format!("{}…", &one.description[..end]),
                None => one.description,
            },
            deprecated: one.deprecated,
            schema: None,
            example: None,
        };
        Ok(self.slice_of_catalogue(false, &Span::of(paging)?).await?.map(listed).into())
    }

    /// One of them, whole.
    pub async fn portal_event_type(&self, name: &str) -> Result<PortalEventType> {
        let found = self.find_type(name).await?.filter(|one| !one.archived);
        let found = found.ok_or_else(|| Error::not_found("such event type"))?;
        Ok(PortalEventType {
            name: found.name,
            description: found.description,
            deprecated: found.deprecated,
            schema: found.schema.map(|json| json.get().into()),
            example: found.example.map(|json| json.get().into()),
        })
    }
}
