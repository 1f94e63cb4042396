//! The page that counts what an endpoint lacks, and sends just that.

use maud::html;
use switchboard_operations::{Confirmation, Endpoint, Recovered, Run, Scope};
use switchboard_web::field::Field;
use switchboard_web::parts::time;
use switchboard_web::words::counted;

use super::shared::identity;
use crate::Load;
use crate::console::confirming::{counted_field, in_the_background_if_slow, live};
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::notice::Done;
use crate::console::parts::mistake_in;
use crate::console::problem::Answer;
use crate::console::visit::Visit;

pub(super) const CONSEQUENCE: &str = "It is sent what it failed to get or still waits to retry, and \
    what it missed while disabled or before it subscribed. Nothing that it already has is sent again.";
const SINCE_HELP: &str = "Leave it empty for everything that it lacks. Or give an age such as `90m` \
    or `3d`, a date, or a time such as `2026-03-04T05:06:07Z`";

fn page(id: i64) -> Link {
    Link::endpoint(id).join("recover")
}

/// Counts what would be sent, and lets a person choose how far back to go.
pub(super) async fn ask(visit: &Visit, scope: &Scope, endpoint: &Endpoint) -> Answer {
    let (id, since, counting) = (endpoint.id, visit.here().get("since"), Confirmation::counting());
    let count = visit.operations().count_lacking(scope, id, since, &counting);
    let (offer, mistake) = match visit.read_if_quick(Load::Scan, count).await {
        Ok(None) => (visit.loading("Counting what it lacks"), None),
        Ok(Some(Recovered { oldest: None, .. })) => (
            html! { p { "It lacks nothing" @if since.is_some() { " from that time on" } "." } },
            None,
        ),
        Ok(Some(Recovered { count, oldest: Some(oldest) })) => {
            let messages = counted(count, "message");
            let offer = html! {
                input type="hidden" name="counted_since" value=[since];
                input type="hidden" name="from" value=(oldest.to_string());
                (counted_field(&counting))
                p { "It lacks " strong { (messages) } ". The oldest was emitted " (time(oldest)) "." }
                div { button.button.primary { "Send " (messages) } }
            };
            (offer, None)
        }
        Err(error) if error.field.as_deref() == Some("since") => (html! {}, Some(error)),
        Err(error) => return Err(error.into()),
    };
    let content = html! {
        form.card.form method="post" action=(page(id)) {
            .body.stack {
                h1 { "Recover endpoint " (id) "?" }
                p.muted { (CONSEQUENCE) }
                (identity(endpoint))
                (Field {
                    name: "since",
                    label: "Since (optional)",
                    value: since.unwrap_or_default(),
                    help: Some(SINCE_HELP),
                    error: mistake.as_ref().map(mistake_in),
                    ..Field::default()
                })
                .row {
                    button.button name="again" value="true" { "Count again" }
                    a.button href=(Link::endpoint(id)) { "Go back" }
                }
            }
            (live(html! { .foot.stack { (offer) } }))
        }
    };
    Ok(visit.page("Recover", Width::Narrow, content))
}

pub(super) async fn count_again(visit: &Visit, scope: &Scope, id: i64, since: &str) -> Answer {
    visit.read(visit.operations().endpoint(scope, id)).await?;
    Ok(visit.redirect(&match since.trim() {
        "" => page(id),
        since => page(id).with("since", since),
    }))
}

/// Sends what was counted. `from` is when the oldest of that was emitted.
pub(super) async fn run(
    visit: &Visit,
    scope: Scope,
    id: i64,
    from: String,
    confirmation: Confirmation,
) -> Answer {
    let operations = visit.operations().clone();
    let recover = async move {
        let sent = operations.recover_endpoint(&scope, id, &from, Run::with(&confirmation)).await?;
        Ok(Done::Recovered.to(sent.count))
    };
    Ok(visit.done(in_the_background_if_slow(visit, recover).await?, &Link::endpoint(id)))
}
