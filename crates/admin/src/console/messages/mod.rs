//! The list of messages: found by the search box and the filter, and acted on together.

mod filter_form;
mod search;
mod table;

use axum::Extension;
use maud::{Markup, html};
use switchboard_operations::{
    Failures, Filter, Listed, Page, Paging, Permission, Scope, State, Total, Whereabouts,
};
use switchboard_web::parts::{Tone, badge, empty, live_button, sentence, time};
use switchboard_web::words::{counted, number};

use self::search::{OtherMatches, Search};
use self::table::{PAGE_SIZE, table};
use super::actions::MessageAction;
use super::layout::Width;
use super::link::Link;
use super::parts::{hidden_fields, pager};
use super::problem::{Answer, Problem};
use super::visit::{Visit, Visiting};
use crate::Load;

/// Where counting stops, unless the ledger keeps that count.
const ENOUGH: usize = 10_000;
const SHOWN_GROUPS: usize = 5;

enum Finding {
    Found(Box<Found>),
    /// It is taking long. This says what is being done.
    Slow(&'static str),
}

/// A page of messages. What took too long to learn about it is `None`.
struct Found {
    /// With the search box's text in it.
    filter: Filter,
    other_matches: OtherMatches,
    page: Page<Listed>,
    total: Option<Total>,
    failures: Option<Failures>,
    /// Where else the text that was looked for is. It is empty unless no message was found.
    whereabouts: Option<Whereabouts>,
}

pub(super) async fn page(Extension(visit): Visiting) -> Answer {
    let (here, scope) = (visit.here(), visit.scope(Permission::Look)?);
    if here.tidied() != *here {
        return Ok(visit.redirect(&here.tidied()));
    }
    let sources = filter_form::source_names(&visit, &scope).await?;
    let around = |is_live: bool, results: Markup, others: &OtherMatches| {
        // An update leaves the other matches as they are, since finding them reads payloads.
        let has_others = here.get("q").is_some() && !visit.is_update;
        html! {
            .row.spread { h1 { "Messages" } @if is_live { (live_button()) } }
            (filter_form::form(here, &sources))
            @if has_others { #kinds-of-match .stack data-live { (others.summary) } }
            #results .stack data-live { (results) }
            @if has_others { #other-matches .stack data-live { (others.lists) } }
        }
    };
    let no_others = &OtherMatches::default();
    let found = match find(&visit, &scope).await {
        Ok(found) => found,
        Err(problem) if problem.status.is_client_error() => {
            let notice = html! { p #problem .notice.bad role="alert" { (sentence(&problem.why)) } };
            let mut response =
                visit.page("Messages", Width::Full, around(false, notice, no_others));
            *response.status_mut() = problem.status;
            return Ok(response);
        }
        Err(problem) => return Err(problem),
    };
    // A search is not repeated, since it may read every payload.
    let is_live = here.get("cursor").is_none()
        && !matches!(&found, Finding::Found(found) if reads_payloads(&found.filter));
    let content = match &found {
        Finding::Found(found) => around(is_live, results(&visit, found), &found.other_matches),
        Finding::Slow(doing) => {
            around(is_live, html! { .card { .empty { (visit.loading(doing)) } } }, no_others)
        }
    };
    Ok(match is_live {
        true => visit.live_page("Messages", content),
        false => visit.page("Messages", Width::Full, content),
    })
}

/// Downloads all that match the address's filter.
pub(super) async fn export(Extension(visit): Visiting) -> Answer {
    Ok(visit.admin.export(visit.scope(Permission::Look)?, visit.here().filter()?).await?)
}

fn reads_payloads(filter: &Filter) -> bool {
    filter.search.is_some() || filter.when.is_some() || !filter.conditions.is_empty()
}

fn has_errors(filter: &Filter) -> bool {
    matches!(filter.state, Some(State::Failed | State::Pending))
        && filter.cause.is_none()
        && Load::of_finding(filter) == Load::Read
}

async fn find(visit: &Visit, scope: &Scope) -> Result<Finding, Problem> {
    let (here, operations) = (visit.here(), visit.operations());
    let mut filter = here.without(&["q", "cursor"]).filter()?;
    let mut search = None;
    if let Some(text) = here.get("q") {
        let reading = Search::read(operations, scope, text, &filter);
        let Some(read) = visit.read_if_quick(Load::of_finding(&filter), reading).await? else {
            return Ok(Finding::Slow("Searching"));
        };
        filter = read.filter().clone();
        search = Some(read);
    }

    let load = Load::of_finding(&filter);
    let paging = Paging { limit: Some(PAGE_SIZE), cursor: here.get("cursor").map(String::from) };
    let listing = operations.list(scope, &filter, &paging);
    let Some(page) = visit.read_if_quick(load, listing).await? else {
        return Ok(Finding::Slow(match reads_payloads(&filter) {
            true => "Searching payloads, newest first",
            false => "Searching, newest first",
        }));
    };
    let is_all = page.next.is_none() && paging.cursor.is_none();
    let total = match is_all || reads_payloads(&filter) {
        true => Some(Total { count: page.data.len(), complete: is_all }),
        false => visit.read_if_quick(load, operations.count(scope, &filter, ENOUGH)).await?,
    };
    let failures = match has_errors(&filter) {
        true => visit.read_if_quick(load, operations.failures(scope, &filter)).await?,
        false => Some(Failures { groups: Vec::new(), complete: true }),
    };
    let other_matches = match search.filter(|_| paging.cursor.is_none() && !visit.is_update) {
        Some(search) => search.other_matches(visit, scope, &page.data).await?,
        None => OtherMatches::default(),
    };
    let whereabouts = match is_all && page.data.is_empty() {
        true => look_elsewhere(visit).await?,
        false => Some(Whereabouts::default()),
    };
    Ok(Finding::Found(Box::new(Found {
        filter,
        other_matches,
        page,
        total,
        failures,
        whereabouts,
    })))
}

/// Looks among refused requests and on the nodes, if the caller may see what is inbound.
async fn look_elsewhere(visit: &Visit) -> Result<Option<Whereabouts>, Problem> {
    let text = ["q", "event", "search"].into_iter().find_map(|name| visit.here().get(name));
    let Some(text) = text.filter(|_| visit.caller.may(Permission::Oversee)) else {
        return Ok(Some(Whereabouts::default()));
    };
    let scope = visit.scope(Permission::Oversee)?;
    Ok(visit.read_if_quick(Load::Scan, visit.operations().whereabouts(&scope, text)).await?)
}

fn results(visit: &Visit, found: &Found) -> Markup {
    let here = visit.here();
    // Ticked rows keep the list's filter, which also says which of their deliveries are meant.
    let selection = Link::default()
        .filtered(&found.filter)
        .without(&["id"])
        .with("selection", 1)
        .with("back", here);
    html! {
        (failures(visit, found))
        @if found.page.data.is_empty() {
            .card { (nothing(here)) }
            (elsewhere(visit, found.whereabouts.as_ref()))
        } @else {
            form.card action="actions/replay" aria-label="Messages that match" {
                (hidden_fields(&selection))
                .head.sticky {
                    h2 #total {
                        @match found.total {
                            Some(Total { count, complete: true }) => (counted(count, "message")),
                            Some(Total { count, .. }) => { (number(count.min(ENOUGH))) "+ messages" }
                            None => (visit.loading("Counting")),
                        }
                    }
                    @if visit.may_change() { (buttons(here, found)) }
                    a.button.small href=(Link::to("export").filtered(&found.filter)) { "Export" }
                }
                (table(&found.page.data, visit.may_change()))
                (pager(here, found.page.next.as_deref(), ["Newest", "Older"]))
            }
        }
    }
}

/// The actions that can apply to some of what is listed.
fn buttons(here: &Link, Found { filter, page, .. }: &Found) -> Markup {
    let has_target = filter.handler.is_some() || filter.endpoint.is_some();
    let suits_a_row = |action: &MessageAction| {
        let rows = page.data.iter().filter(|row| row.record.erased_at.is_none());
        // With a target, a row shows its message's state, and an action goes by its delivery's.
        rows.map(|row| if has_target { filter.state } else { Some(row.record.state) })
            .any(|state| action.suits(state))
    };
    let has_other_pages = page.next.is_some() || here.get("cursor").is_some();
    let is_filtered = filter.is_narrow() || filter.outbox;
    let for_all = Vec::from_iter(MessageAction::ALL.into_iter().filter(|action| {
        is_filtered && action.accepts(filter) && (has_other_pages || suits_a_row(action))
    }));
    html! {
        .row.for-all {
            span.muted.small {
                @if for_all.is_empty() { "Select or filter messages to act on them" } @else { "All that match" }
            }
            @for action in for_all { (action.button(filter, here)) }
        }
        .row.for-selection {
            span #selected .muted.small { "Selected" }
            @for action in MessageAction::ALL.into_iter().filter(suits_a_row) {
                button.button.small.risky[action == MessageAction::Erase] formaction=(action.page()) {
                    (action.label()) "…"
                }
            }
        }
    }
}

fn failures(visit: &Visit, found: &Found) -> Markup {
    let Some(Failures { groups, complete }) = &found.failures else {
        return html! { .card { .body { (visit.loading("Grouping the errors")) } } };
    };
    let here = visit.here().without(&["cursor"]);
    let item = |group: &switchboard_operations::ErrorCount| {
        html! {
            li {
                a.grow.mono.clip href=(here.with("cause", &group.error)) title=(group.error) { (group.error) }
                span.muted { (counted(group.count, "message")) }
            }
        }
    };
    let (shown, rest) = groups.split_at(groups.len().min(SHOWN_GROUPS));
    html! {
        @if !groups.is_empty() {
            section.card aria-labelledby="errors" {
                .head {
                    h2 #errors { "By last error" }
                    @if !complete { span.muted.small { "Among the newest only" } }
                }
                ul.items { @for group in shown { (item(group)) } }
                @if !rest.is_empty() {
                    details #more-errors {
                        summary.foot.small.muted { (counted(rest.len(), "other error")) }
                        ul.items { @for group in rest.iter().take(PAGE_SIZE) { (item(group)) } }
                    }
                }
            }
        }
    }
}

fn elsewhere(visit: &Visit, whereabouts: Option<&Whereabouts>) -> Markup {
    let Some(whereabouts) = whereabouts else {
        return html! { .card { .body { (visit.loading("Searching refused requests and the nodes")) } } };
    };
    let sentences = whereabouts.sentences();
    html! {
        @if !sentences.is_empty() {
            section.card aria-labelledby="elsewhere" {
                .head { h2 #elsewhere { "Where else it may be" } }
                ul.items {
                    @for text in &sentences { li { span.dot.warn {} span.grow { (sentence(text)) } } }
                    @for request in &whereabouts.refused {
                        li {
                            (badge(Tone::Warn, "Unverified"))
                            a.grow href=(Link::refused(request)) {
                                "Refused by " (request.source) ", " (time(request.received_at))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn nothing(here: &Link) -> Markup {
    if *here == Link::messages() {
        let advice = "They appear here as they arrive. `switchboard send` posts a signed sample to \
            the receiver, and `switchboard emit` announces an event to your endpoints";
        return empty("No messages yet", advice, html! {});
    }
    let only_text = here.keeping(|name, _| name == "q");
    match here.get("q") {
        Some(_) if only_text == *here => empty(
            "No message has that",
            "It is no event id, subject, tenant, type or message number here, and no payload holds it. Letter case matters. \
             Finished messages are pruned in time",
            html! { a.button href=(Link::messages()) { "Show all messages" } },
        ),
        _ => empty(
            "No messages match",
            "All the filters must hold at once",
            html! { a.button href=(only_text) { "Clear the filters" } },
        ),
    }
}
