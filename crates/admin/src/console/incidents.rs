//! Incidents: the open ones, the closed ones, and muting.

use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Form, Router};
use maud::{Markup, html};
use serde::Deserialize;
use switchboard_operations::{Error, Incident, IncidentKind, Paging, Permission, State};
use switchboard_web::field::Field;
use switchboard_web::parts::{
    Tone, badge, empty, live_button, question, relative, sentence, switch, time,
};
use switchboard_web::words::counted;

use super::layout::Width;
use super::link::Link;
use super::notice::Done;
use super::parts::{mistake_in, pager};
use super::problem::{Answer, Segments};
use super::visit::{Visit, Visiting};
use crate::Admin;

const PAGE_SIZE: usize = 50;

pub(super) fn router() -> Router<Admin> {
    Router::new()
        .route("/incidents", get(open))
        .route("/incidents/closed", get(closed))
        .route("/incidents/{id}/mute", get(ask_to_mute).post(mute))
        .route("/incidents/{id}/unmute", get(ask_to_unmute).post(unmute))
}

async fn open(Extension(visit): Visiting) -> Answer {
    let scope = visit.scope(Permission::Oversee)?;
    let incidents = visit.read(visit.operations().open_incidents(&scope)).await?;
    let content = html! {
        .row.spread { h1 { "Incidents" } .row { (views(true)) (live_button()) } }
        #incidents .card data-live {
            @if incidents.is_empty() {
                (empty(
                    "No incident is open",
                    "An incident opens when events cannot arrive or cannot be delivered. Some kinds \
                     wait a few minutes first, so that a restart does not open one",
                    html! {},
                ))
            } @else {
                (list(&visit, &incidents))
            }
        }
    };
    Ok(visit.live_page("Incidents", content))
}

async fn closed(Extension(visit): Visiting) -> Answer {
    let (here, scope) = (visit.here(), visit.scope(Permission::Oversee)?);
    let paging = Paging { limit: Some(PAGE_SIZE), cursor: here.get("cursor").map(String::from) };
    let page = visit.read(visit.operations().closed_incidents(&scope, &paging)).await?;
    let content = html! {
        .row.spread { h1 { "Closed incidents" } (views(false)) }
        #incidents .card {
            @if page.data.is_empty() {
                (empty("No closed incidents", "An incident closes by itself once its cause is gone", html! {}))
            } @else {
                (list(&visit, &page.data))
            }
            (pager(here, page.next.as_deref(), ["Newest", "Older"]))
        }
    };
    Ok(visit.page("Closed incidents", Width::Full, content))
}

fn views(is_open: bool) -> Markup {
    let open = ("Open".into(), Link::incidents(), is_open);
    switch("Which incidents", [open, ("Closed".into(), Link::incidents().join("closed"), !is_open)])
}

/// Incidents as the items of a card, with the buttons that the caller may use.
pub(super) fn list(visit: &Visit, incidents: &[Incident]) -> Markup {
    let may_mute = visit.caller.may(Permission::Operate);
    html! {
        ul.items {
            @for incident in incidents {
                li {
                    span.dot.(tone(incident)) {}
                    .grow.stack.tight { (description(incident)) (history(incident)) }
                    @if let Some(link) = subject_link(incident).filter(|link| *link != visit.here().without(&["cursor"])) {
                        a.button.small href=(link) { "Review" }
                    }
                    @if let Some(id) = incident.id.filter(|_| may_mute && incident.closed_at.is_none()) {
                        @let link = Link::incidents().join(id);
                        @if incident.muted_until.is_some() {
                            a.button.small href=(link.join("unmute")) { "Unmute…" }
                        } @else {
                            a.button.small href=(link.join("mute")) { "Mute…" }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn tone(incident: &Incident) -> Tone {
    match incident {
        Incident { closed_at: Some(_), .. } | Incident { muted_until: Some(_), .. } => Tone::Plain,
        Incident { fails_status: true, .. } => Tone::Bad,
        _ => Tone::Warn,
    }
}

/// What is wrong and, while the incident is open, what to do about it.
pub(super) fn description(incident: &Incident) -> Markup {
    let is_open = incident.closed_at.is_none();
    html! {
        p {
            (sentence(&incident.summary))
            @if is_open && incident.muted_until.is_some() { " " (badge(Tone::Plain, "Muted")) }
        }
        @if is_open { p.muted { (sentence(&incident.fix)) } }
    }
}

fn history(incident: &Incident) -> Markup {
    html! {
        p.small.muted {
            span.tag { (incident.kind.as_str()) } " "
            @match incident.id {
                Some(id) => { "Incident " (id) " opened " (relative(incident.opened_at)) "." }
                None => "No worker has recorded it yet, so it cannot be muted.",
            }
            @if incident.reopenings > 0 { " It came back " (counted(incident.reopenings, "time")) "." }
            @if let Some(at) = incident.closed_at {
                " It closed " (time(at)) "."
            } @else if let Some(until) = incident.muted_until {
                " It is muted until " (time(until)) "."
            }
        }
    }
}

/// The page that shows more of what an incident is about.
pub(super) fn subject_link(incident: &Incident) -> Option<Link> {
    let about = &incident.about;
    Some(match (incident.about_kind.as_str(), incident.kind) {
        ("source", _) => Link::source(about),
        ("endpoint", _) => Link::endpoint(about),
        ("handler", IncidentKind::DeliveriesFailed) => {
            Link::in_state(State::Failed).with("handler", about)
        }
        ("handler", IncidentKind::Backlog) => Link::in_state(State::Pending).with("handler", about),
        ("handler", _) => Link::messages().with("handler", about),
        ("node", _) | (_, IncidentKind::NodesDiffer) => Link::nodes(),
        (_, IncidentKind::Backlog) => Link::in_state(State::Pending),
        _ => return None,
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mute {
    #[serde(rename = "for")]
    length: String,
}

async fn ask_to_mute(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    mute_form(&visit, id, "1d", None).await
}

async fn mute_form(visit: &Visit, id: i64, length: &str, error: Option<&Error>) -> Answer {
    let body = html! {
        p.muted {
            (sentence("While it is muted, it sends no alert and does not make `switchboard status` \
                fail. It stays open, and the console still shows it"))
        }
        (Field {
            name: "for",
            label: "For how long",
            value: length,
            help: Some("A duration such as `2h` or `1d`, a date, or a time such as `2030-03-04T05:06:07Z`"),
            is_required: true,
            error: error.map(mistake_in),
            ..Field::default()
        })
    };
    ask(visit, id, "Mute", body).await
}

async fn ask_to_unmute(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    let body = html! { p.muted { "It will count as a problem and send alerts as it did before." } };
    ask(&visit, id, "Unmute", body).await
}

async fn ask(visit: &Visit, id: i64, verb: &str, body: Markup) -> Answer {
    let scope = visit.scope(Permission::Operate)?;
    let incident = visit.read(visit.operations().incident(&scope, id)).await?;
    let body = html! { p.block { (sentence(&incident.summary)) } (body) };
    let buttons = html! {
        button.button.primary { (verb) }
        a.button href=(Link::incidents()) { "Go back" }
    };
    let content = question(&format!("{verb} incident {id}?"), visit.here(), body, buttons);
    Ok(visit.page(verb, Width::Narrow, content))
}

async fn mute(
    Extension(visit): Visiting,
    Segments(id): Segments<i64>,
    Form(Mute { length }): Form<Mute>,
) -> Answer {
    let scope = visit.scope(Permission::Operate)?;
    match visit.operations().mute_incident(&scope, id, Some(length.trim())).await {
        Ok(_) => Ok(visit.done(Done::Muted.once(), &Link::incidents())),
        Err(error) if error.field.as_deref() == Some("for") => {
            mute_form(&visit, id, &length, Some(&error)).await.map(as_bad_request)
        }
        Err(error) => Err(error.into()),
    }
}

fn as_bad_request(mut response: Response) -> Response {
    *response.status_mut() = axum::http::StatusCode::BAD_REQUEST;
    response
}

async fn unmute(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    let scope = visit.scope(Permission::Operate)?;
    visit.operations().mute_incident(&scope, id, None).await?;
    Ok(visit.done(Done::Unmuted.once(), &Link::incidents()))
}
