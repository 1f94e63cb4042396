//! The search box. Its text may be an event id, a subject, a tenant, a type, a message's number or
//! part of a payload. The first kind that matches fills the list, and the others are shown below it.

use std::collections::HashSet;

use maud::{Markup, html};
use switchboard_operations::{Error, Filter, Listed, Operations, Page, Paging, Result, Scope};
use switchboard_web::words::counted;

use super::table::{PAGE_SIZE, table};
use crate::Load;
use crate::console::link::Link;
use crate::console::visit::Visit;

#[derive(Clone, Copy, PartialEq, Eq)]
enum MatchKind {
    EventId,
    Subject,
    Tenant,
    Type,
    Number,
    Payload,
}

impl MatchKind {
    /// The kinds that an index finds at once, in the order in which they are shown.
    const INDEXED: [Self; 5] =
        [Self::EventId, Self::Subject, Self::Tenant, Self::Type, Self::Number];

    /// Adds `text` to a filter as this kind. Returns `None` if the filter already has that option,
    /// or if the text cannot be of this kind.
    fn narrow(self, filter: &Filter, text: &str) -> Option<Filter> {
        let mut filter = filter.clone();
        let option = match self {
            Self::EventId => &mut filter.event,
            Self::Subject => &mut filter.subject,
            Self::Tenant => &mut filter.tenant,
            Self::Type => &mut filter.event_type,
            Self::Payload => &mut filter.search,
            Self::Number => {
                let id = text.strip_prefix('#').unwrap_or(text).parse().ok()?;
                return filter.id.is_empty().then(|| Filter { id: vec![id], ..filter });
            }
        };
        let was_open = option.replace(text.into()).is_none();
        was_open.then_some(filter)
    }

    fn place(self) -> &'static str {
        match self {
            Self::EventId => "among event ids",
            Self::Subject => "among subjects",
            Self::Tenant => "among tenants",
            Self::Type => "among types",
            Self::Number => "among message numbers",
            Self::Payload => "in payloads",
        }
    }
}

/// The kinds of match that a search's text has, each with the filter that finds it.
pub(super) struct Search {
    main: (MatchKind, Filter),
    /// Payloads come last. They are listed here without having been searched yet.
    others: Vec<(MatchKind, Filter)>,
}

impl Search {
    /// Finds out which kinds of match `text` has among the messages that `filter` matches.
    pub(super) async fn read(
        operations: &Operations,
        scope: &Scope,
        text: &str,
        filter: &Filter,
    ) -> Result<Self> {
        let mut kinds = Vec::new();
        for kind in MatchKind::INDEXED {
            if let Some(narrowed) = kind.narrow(filter, text)
                && !operations.list(scope, &narrowed, &Paging::first(1)).await?.data.is_empty()
            {
                kinds.push((kind, narrowed));
            }
        }
        let in_payloads = MatchKind::Payload.narrow(filter, text);
        kinds.extend(in_payloads.map(|narrowed| (MatchKind::Payload, narrowed)));
        if kinds.is_empty() {
            let problem = "only one text can be looked for in payloads: clear it or the search box";
            return Err(Error::invalid("search", problem));
        }
        Ok(Self { main: kinds.remove(0), others: kinds })
    }

    /// The filter of the main list.
    pub(super) fn filter(&self) -> &Filter {
        &self.main.1
    }

    /// Looks up the other kinds of match, less the messages that the main list shows.
    pub(super) async fn other_matches(
        &self,
        visit: &Visit,
        scope: &Scope,
        listed: &[Listed],
    ) -> Result<OtherMatches> {
        let mut shown: HashSet<_> = listed.iter().map(|one| one.record.id).collect();
        let (mut summary, mut lists) = (Vec::new(), Vec::new());
        for (kind, filter) in &self.others {
            let paging = Paging::first(PAGE_SIZE);
            let listing = visit.operations().list(scope, filter, &paging);
            let Some(Page { mut data, next }) =
                visit.read_if_quick(Load::of_finding(filter), listing).await?
            else {
                summary.push(visit.loading(&format!("Searching {} too", kind.place())));
                continue;
            };
            if data.is_empty() {
                continue;
            }
            let all = Link::messages().filtered(filter);
            let more = if next.is_some() { "over " } else { "" };
            let count = counted(data.len(), "message");
            summary.push(html! { a href=(all) { "Also " (kind.place()) ": " (more) (count) } });
            data.retain(|one| shown.insert(one.record.id));
            let title = format!("Also found {}", kind.place());
            lists.push(html! {
                @if !data.is_empty() {
                    section.card aria-label=(title) {
                        .head { h2 { (title) } a.button.small href=(all) { "List all of these" } }
                        (table(&data, false))
                    }
                }
            });
        }
        Ok(OtherMatches {
            summary: html! {
                .row.small {
                    @if !listed.is_empty() { span.muted { "Found " (self.main.0.place()) "." } }
                    @for part in summary { (part) }
                }
            },
            lists: html! { @for list in lists { (list) } },
        })
    }
}

/// What a search adds to the page.
#[derive(Default)]
pub(super) struct OtherMatches {
    /// One line, for above the main list.
    pub(super) summary: Markup,
    /// For below it.
    pub(super) lists: Markup,
}
