//! The list of endpoints.

use axum::Extension;
use maud::{Markup, html};
use strum::VariantArray;
use switchboard_operations::{
    Endpoint, Operations, Page, Paging, Permission, Result, Scope, State,
};

use super::shared::Health;
use crate::Load;
use crate::console::link::Link;
use crate::console::parts::{
    Tone, count_link, empty, hidden_fields, live_button, pager, relative_or_never, switch,
};
use crate::console::problem::{Answer, Problem};
use crate::console::visit::{Visit, Visiting};

const PAGE_SIZE: usize = 100;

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
            texts.iter().flatten().any(|text| text.to_lowercase().contains(wanted))
        };
        self.health.is_none_or(|health| health == Health::of(endpoint))
            && self.text.as_ref().is_none_or(holds)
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
    let (here, scope) = (visit.here().tidied(), visit.scope(Permission::Look)?);
    let health = here.get("health").map(str::parse).transpose();
    let wanted = Wanted {
        health: health
            .map_err(|_| Problem::invalid("`health` is failing, healthy, untried or disabled"))?,
        text: here.get("q").map(str::to_lowercase),
    };
    let finding = wanted.find(visit.operations(), &scope, here.get("cursor"));
    let found = visit.read_if_quick(Load::Read, finding).await?;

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
                @if visit.may_change() { a.button.primary href="./endpoints/new" { "Add an endpoint" } }
            }
        }
        form.filters role="search" aria-label="Endpoints" action="endpoints" {
            (hidden_fields(&here.keeping(|name, _| name == "health")))
            .row {
                input type="search" name="q" value=[here.get("q")] aria-label="Find an endpoint"
                    placeholder="A URL, a tenant or a description" autocapitalize="off";
                button.button { "Search" }
                (switch("Health", [all].into_iter().chain(each)))
            }
        }
        #endpoints .card data-live {
            @match &found {
                None => .empty { (visit.loading("Searching")) },
                Some(page) if page.data.is_empty() => (nothing(&visit, &here)),
                Some(page) => {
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
                th.w-m { "Health" } th { "Endpoint" } th.w-m { "Tenant" } th.w-share.optional { "Types" }
                th.w-m { "Last success" } th.w-s.number { "Waiting" }
            } }
            tbody {
                @for endpoint in endpoints {
                    @let waiting = Link::in_state(State::Pending).with("endpoint", endpoint.id);
                    tr id={ "endpoint-" (endpoint.id) } data-opens {
                        td { (Health::of(endpoint).badge()) }
                        td.lead {
                            a.name.clip href=(Link::endpoint(endpoint.id)) title=(endpoint.url) { (endpoint.url) }
                            @if let Some(description) = &endpoint.description {
                                span.clip.small.muted { (description) }
                            }
                        }
                        td { @if let Some(tenant) = &endpoint.tenant { span.clip title=(tenant) { (tenant) } } }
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
