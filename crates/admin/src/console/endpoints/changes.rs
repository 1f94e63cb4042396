//! What can be done to an endpoint, each with a page that says what will happen.

use axum::response::Response;
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;
use switchboard_operations::{Confirmation, Endpoint, Permission, Rotate};
use switchboard_web::field::Field;
use switchboard_web::parts::question;

use super::recover;
use super::shared::{identity, open};
use crate::Load;
use crate::console::confirming::in_the_background_if_slow;
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::notice::Done;
use crate::console::problem::{Answer, Segments};
use crate::console::visit::{Visit, Visiting};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum Change {
    Test,
    Recover,
    Rotate,
    Enable,
    Disable,
    Remove,
}

/// The fields of all the forms.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Typed {
    event: String,
    leaked: bool,
    since: String,
    counted_since: String,
    from: String,
    counted: String,
    again: bool,
}

impl Change {
    fn label(self) -> &'static str {
        match self {
            Self::Test => "Send a test",
            Self::Recover => "Recover",
            Self::Rotate => "Rotate",
            Self::Enable => "Enable",
            Self::Disable => "Disable",
            Self::Remove => "Remove",
        }
    }

    pub(super) fn button(self, id: i64) -> Markup {
        let link = Link::endpoint(id).join(self);
        html! { a.button.small.risky[self == Self::Remove] href=(link) { (self.label()) "…" } }
    }

    fn title(self, id: i64) -> String {
        match self {
            Self::Test => format!("Send endpoint {id} a test?"),
            Self::Rotate => format!("Give endpoint {id} a new secret?"),
            _ => format!("{} endpoint {id}?", self.label()),
        }
    }

    fn consequence(self) -> &'static str {
        match self {
            Self::Test => {
                "It is sent one signed sample now, with {\"test\":true} as its data. The test is \
                 recorded, is not retried, and does not count towards its health."
            }
            Self::Recover => recover::CONSEQUENCE,
            Self::Rotate => {
                "The old secret signs beside the new one for 24 hours, which gives the endpoint's \
                 owner time to change over."
            }
            Self::Enable => {
                "It is sent what is emitted from now on. To send what it has missed, recover it afterwards."
            }
            Self::Disable => {
                "It is sent nothing more, and the deliveries that wait for it fail. You can enable \
                 it later, and recover what it has missed."
            }
            Self::Remove => {
                "It and its secrets are removed, and the deliveries that wait for it fail. Its past \
                 deliveries stay. This cannot be undone."
            }
        }
    }
}

pub(super) async fn ask(
    Extension(visit): Visiting,
    Segments((id, change)): Segments<(i64, Change)>,
) -> Answer {
    let (scope, endpoint) = open(&visit, Permission::Change, id).await?;
    if !endpoint.active && matches!(change, Change::Test | Change::Recover) {
        return Ok(ask_to_enable_first(&visit, &endpoint));
    }
    if change == Change::Recover {
        return recover::ask(&visit, &scope, &endpoint).await;
    }
    let is_risky = change == Change::Remove;
    let body = html! {
        p.(if is_risky { "notice bad" } else { "muted" }) { (change.consequence()) }
        (identity(&endpoint))
        @match change {
            Change::Test => (Field {
                name: "event",
                label: "Type (optional)",
                example: Some("switchboard.test"),
                ..Field::default()
            }),
            Change::Rotate => label.choice {
                input type="checkbox" name="leaked" value="true";
                span { "The old secret has leaked: stop signing with it at once" }
            },
            _ => {}
        }
    };
    let buttons = html! {
        button.button.primary.risky[is_risky] { (change.label()) }
        a.button href=(Link::endpoint(id)) { "Go back" }
    };
    let content = question(&change.title(id), visit.here(), body, buttons);
    Ok(visit.page(change.label(), Width::Narrow, content))
}

fn ask_to_enable_first(visit: &Visit, endpoint: &Endpoint) -> Response {
    let content = html! { .card { .empty {
        h1 { "Endpoint " (endpoint.id) " is disabled" }
        p { "Nothing can be sent to it until it is enabled." }
        .row {
            (Change::Enable.button(endpoint.id))
            a.button.small href=(Link::endpoint(endpoint.id)) { "Go back" }
        }
    } } };
    visit.page("Disabled", Width::Narrow, content)
}

pub(super) async fn run(
    Extension(visit): Visiting,
    Segments((id, change)): Segments<(i64, Change)>,
    Form(typed): Form<Typed>,
) -> Answer {
    let (operations, scope) = (visit.operations().clone(), visit.scope(Permission::Change)?);
    let endpoint = Link::endpoint(id);
    let (notice, next) = match change {
        Change::Test => {
            let send = async move {
                let event_type = Some(typed.event.trim()).filter(|name| !name.is_empty());
                operations.test_endpoint(&scope, id, event_type).await
            };
            let tested = visit.admin.to_the_end(Load::Test, send).await?;
            let done =
                if tested.attempt.error.is_none() { Done::TestPassed } else { Done::TestFailed };
            (done.once(), Link::message(tested.message))
        }
        Change::Recover => {
            let Typed { since, counted_since, from, counted, again, .. } = typed;
            // A time that was typed after the count must be counted before anything is sent.
            let is_current = !again && since == counted_since;
            return match Confirmation::from_text(&counted).filter(|_| is_current) {
                Some(confirmation) => recover::run(&visit, scope, id, from, confirmation).await,
                None => recover::count_again(&visit, &scope, id, &since).await,
            };
        }
        Change::Rotate => {
            let how = Rotate { leaked: typed.leaked, ..Rotate::default() };
            let rotated = operations.rotate_endpoint(&scope, id, &how).await?;
            let done =
                if rotated.headers_dropped { Done::RotatedWithoutHeaders } else { Done::Rotated };
            (done.once(), endpoint.join("secret"))
        }
        Change::Enable | Change::Disable => {
            let active = change == Change::Enable;
            let set = async move {
                operations.set_endpoint_active(&scope, id, active).await?;
                Ok(if active { Done::Enabled } else { Done::Disabled }.once())
            };
            (in_the_background_if_slow(&visit, set).await?, endpoint)
        }
        Change::Remove => {
            let remove = async move {
                operations.remove_endpoint(&scope, id).await.map(|_| Done::Removed.once())
            };
            (in_the_background_if_slow(&visit, remove).await?, Link::to("endpoints"))
        }
    };
    Ok(visit.done(notice, &next))
}
