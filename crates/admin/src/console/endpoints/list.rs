//! The list of endpoints.

use axum::Extension;
use maud::{Markup, html};
use strum::VariantArray;
use switchboard_operations::{
    Endpoint, Operations, Page, Paging, Permission, Result, Scope, State,
};
use switchboard_web::parts::{
    Tone, clipped_in_the_middle, empty, live_button, relative_or_never, switch,
};
use switchboard_web::words::counted;

use super::shared::Health;
use crate::Load;
use crate::console::link::Link;
use crate::console::parts::{count_link, hidden_fields, pager};
use crate::console::problem::{Answer, Problem};
use crate::console::visit::{Visit, Visiting};

const PAGE_SIZE: usize = 100;
const PARAMETERS: [&str; 4] = ["q", "tenant", "health", "cursor"];

/// Which endpoints are wanted.
struct Wanted {
    health: Option<Health>,
    /// In lower case.
    text: Option<String>,
}

impl Wanted {
    fn includes(&self, endpoint: &Endpoint) -> bool {
        let texts = [Some(&endpoint.url), endpoint.tenant.as_ref(), endpoint.description.as_ref()];
        let holds = |wanted: &String| {
            wanted.trim_start_matches('#').parse() == Ok(endpoint.id)
                || texts.iter().flatten().any(|text| text.to_lowercase().contains(wanted))
        };
        self.health.is_none_or(|health| health == Health::of(endpoint))
            && self.text.as_ref().is_none_or(holds)
    }

    async fn count(&self, operations: &Operations, scope: &Scope) -> Result<usize> {
        if self.health.is_none() && self.text.is_none() {
            return operations.count_endpoints(scope).await;
        }
        let (mut count, mut paging) = (0, Paging::first(Paging::MAX_LIMIT));
        loop {
            let Page { data, next } = operations.endpoints(scope, &paging).await?;
            count += data.iter().filter(|endpoint| self.includes(endpoint)).count();
            if next.is_none() {
                return Ok(count);
            }
            paging.cursor = next;
        }
    }

    /// Reads on until it has at least a page of them.
    async fn find(
        &self,
        operations: &Operations,
        scope: &Scope,
        cursor: Option<&str>,
    ) -> Result<Page<Endpoint>> {
        let mut found = Page { data: Vec::new(), next: cursor.map(String::from) };
        loop {
            let paging = Paging { limit: Some(PAGE_SIZE), cursor: found.next };
            let Page { data, next } = operations.endpoints(scope, &paging).await?;
            found.data.extend(data.into_iter().filter(|endpoint| self.includes(endpoint)));
            found.next = next;
            if found.next.is_none() || found.data.len() >= PAGE_SIZE {
                return Ok(found);
            }
        }
    }
}

pub(super) async fn page(Extension(visit): Visiting) -> Answer {
    let (here, mut scope) = (visit.here().tidied(), visit.scope(Permission::Look)?);
    if let Some((name, _)) = here.parameters().find(|(name, _)| !PARAMETERS.contains(name)) {
        let known = "`q`, `tenant` and `health`";
        return Err(Problem::invalid(format!("this list has no filter `{name}`: it has {known}")));
    }
    if let Some(tenant) = here.get("tenant") {
        scope = visit.caller.scope(Permission::Look, Some(tenant))?;
    }
    let health = here.get("health").map(str::parse).transpose();
    let wanted = Wanted {
        health: health
            .map_err(|_| Problem::invalid("`health` is failing, healthy, untried or disabled"))?,
        text: here.get("q").map(str::to_lowercase),
    };
    let finding = wanted.find(visit.operations(), &scope, here.get("cursor"));
    let found = visit.read_if_quick(Load::Read, finding).await?;
    let total = match &found {
        Some(page) if page.next.is_none() && here.get("cursor").is_none() => Some(page.data.len()),
        _ => visit.read_if_quick(Load::Read, wanted.count(visit.operations(), &scope)).await?,
    };

    let first = here.without(&["cursor"]);
    let all = ("All".into(), first.without(&["health"]), wanted.health.is_none());
    let each = (Health::VARIANTS.iter()).map(|health| {
        (health.label(), first.with("health", health), wanted.health == Some(*health))
    });
    let content = html! {
        .row.spread {
            h1 { "Endpoints" }
            .row {
                (live_button())
                a.button href="./tenants" { "Tenants" }
                a.button href="./catalogue" { "Event catalogue" }
                @if visit.may_change() { a.button.primary href="./endpoints/new" { "Add an endpoint" } }
            }
        }
        form.filters role="search" aria-label="Endpoints" action="endpoints" {
            (hidden_fields(&here.keeping(|name, _| name == "health")))
            .row {
                input type="search" name="q" value=[here.get("q")] aria-label="Find an endpoint"
                    placeholder="An id, URL, tenant or description" autocapitalize="off";
                input.short name="tenant" value=[here.get("tenant")] aria-label="Exact tenant"
                    placeholder="Exact tenant" autocapitalize="off" spellcheck="false";
                button.button { "Search" }
                (switch("Health", [all].into_iter().chain(each)))
            }
        }
        #endpoints .card data-live {
            @match &found {
                None => .empty { (visit.loading("Searching")) },
                Some(page) if page.data.is_empty() => (nothing(&visit, &here)),
                Some(page) => {
                    .head { h2 #total {
                        @match total {
                            Some(total) => (counted(total, "endpoint")),
                            None => (visit.loading("Counting")),
                        }
                    } }
                    (table(&page.data))
                    (pager(&here, page.next.as_deref(), ["First", "More"]))
                }
            }
        }
    };
    Ok(visit.live_page("Endpoints", content))
}

fn table(endpoints: &[Endpoint]) -> Markup {
    html! {
        table.stacked {
            thead { tr {
                th.w-s { "Id" } th.w-m { "Health" } th { "Endpoint" } th.w-m { "Tenant" } th.w-share.optional { "Types" }
                th.w-m { "Last success" } th.w-s.number { "Waiting" }
            } }
            tbody {
                @for endpoint in endpoints {
                    @let waiting = Link::in_state(State::Pending).with("endpoint", endpoint.id);
                    tr id={ "endpoint-" (endpoint.id) } data-opens {
                        td.muted { "#" (endpoint.id) }
                        td { (Health::of(endpoint).badge()) }
                        td.lead {
                            a.name href=(Link::endpoint(endpoint.id)) title=(endpoint.url) { (clipped_in_the_middle(&endpoint.url)) }
                            @if let Some(description) = &endpoint.description {
                                span.clip.small.muted { (description) }
                            }
                        }
                        td {
                            @if let Some(tenant) = &endpoint.tenant {
                                a.clip href=(Link::to("endpoints").with("tenant", tenant)) title=(tenant) { (tenant) }
                            }
                        }
                        td.optional { span.clip.mono.muted { (endpoint.events.join(", ")) } }
                        td data-label="Last success" { (relative_or_never(endpoint.last_success_at)) }
                        td.number data-label="Waiting" { (count_link(endpoint.waiting, Some(Tone::Warn), &waiting)) }
                    }
                }
            }
        }
    }
}

fn nothing(visit: &Visit, here: &Link) -> Markup {
    let all = Link::to("endpoints");
    if *here != all {
        let next = html! { a.button href=(all) { "Show all endpoints" } };
        return empty("No endpoints match", "Try fewer words, or another health", next);
    }
    empty(
        "No endpoints yet",
        "An endpoint is a URL, usually a customer's, that is sent the events that you emit, signed and retried",
        html! { @if visit.may_change() { a.button href="./endpoints/new" { "Add the first" } } },
    )
}
