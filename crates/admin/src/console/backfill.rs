//! The page that counts the past messages which a handler lacks, and gives it just those.

use axum::{Extension, Form};
use maud::html;
use serde::Deserialize;
use switchboard_operations::{Changed, Confirmation, Permission, Run};
use switchboard_web::field::Field;
use switchboard_web::words::counted;

use super::actions::description;
use super::confirming::{counted_field, in_the_background_if_slow, live};
use super::layout::Width;
use super::link::Link;
use super::notice::Done;
use super::parts::mistake_in;
use super::pausing::pause_notice;
use super::problem::{Answer, Segments};
use super::visit::Visiting;
use crate::Load;

const SINCE_HELP: &str = "Leave it empty for all of the past. Or give an age such as `90m` or `7d`, a date, \
    or a time such as `2026-03-04T05:06:07Z`";

pub(super) fn page(handler: &str) -> Link {
    Link::handler(handler).join("backfill")
}

/// The address can hold any filter. The page has a field for the usual one.
pub(super) async fn ask(Extension(visit): Visiting, Segments(name): Segments<String>) -> Answer {
    let (operations, scope) = (visit.operations(), visit.scope(Permission::Operate)?);
    let handler = visit.read(operations.handler(&scope, &name)).await?;
    let (here, counting) = (visit.here().tidied(), Confirmation::counting());
    let count = async {
        let filter = here.filter()?.pinned()?;
        Ok((operations.backfill(&scope, &name, &filter, Run::with(&counting)).await?, filter))
    };
    let (offer, mistake) = match visit.read_if_quick(Load::Scan, count).await {
        Ok(None) => (visit.loading("Counting what it lacks"), None),
        Ok(Some((Changed { count: 0 }, _))) => {
            (html! { p { "It lacks none of the messages that it wants." } }, None)
        }
        Ok(Some((Changed { count }, filter))) => {
            let offer = html! {
                (counted_field(&counting))
                input type="hidden" name="counted_since" value=(here.get("since").unwrap_or_default());
                @if filter.is_narrow() { (description(&filter)) }
                div {
                    button.button.primary formaction=(page(&name).filtered(&filter)) {
                        "Give it " (counted(count, "message"))
                    }
                }
            };
            (offer, None)
        }
        Err(error) if error.field.as_deref() == Some("since") => (html! {}, Some(error)),
        Err(error) => return Err(error.into()),
    };
    let content = html! {
        form.card.form method="post" action=(here) {
            .body.stack {
                h1 { "Backfill the handler " (handler.name) "?" }
                p.muted { "It gets the past messages that it wants now and has not had. No other handler runs." }
                (pause_notice(&handler.pause))
                (Field {
                    name: "since",
                    label: "Received since (optional)",
                    value: here.get("since").unwrap_or_default(),
                    help: Some(SINCE_HELP),
                    error: mistake.as_ref().map(mistake_in),
                    ..Field::default()
                })
                .row { button.button name="again" value="1" { "Count again" } a.button href="./sources" { "Go back" } }
            }
            (live(html! { .foot.stack { (offer) } }))
        }
    };
    Ok(visit.page("Backfill", Width::Narrow, content))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct BackfillForm {
    counted: String,
    /// What the field held when the messages were counted.
    counted_since: String,
    since: String,
    /// Given by the button that only counts.
    again: Option<String>,
}

/// Acts on what was counted, or counts again if the field has been changed since.
pub(super) async fn run(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
    Form(form): Form<BackfillForm>,
) -> Answer {
    let (operations, scope) = (visit.operations().clone(), visit.scope(Permission::Operate)?);
    let is_as_counted = form.again.is_none() && form.since.trim() == form.counted_since.trim();
    let Some(confirmation) = Confirmation::from_text(&form.counted).filter(|_| is_as_counted)
    else {
        return Ok(visit.redirect(&visit.here().with("since", form.since.trim()).tidied()));
    };
    let filter = visit.here().filter()?;
    let back = Link::messages().with("handler", &name);
    let work = async move {
        let done = operations.backfill(&scope, &name, &filter, Run::with(&confirmation)).await?;
        Ok(Done::Backfilled.to(done.count))
    };
    Ok(visit.done(in_the_background_if_slow(&visit, work).await?, &back))
}
