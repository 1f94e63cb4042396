//! Messages as the rows of a table.

use maud::{Markup, html};
use switchboard_operations::Listed;
use switchboard_web::parts::time;
use switchboard_web::words::shortened;

use crate::console::link::Link;
use crate::console::parts::state_badge;

pub(super) const PAGE_SIZE: usize = 50;
/// How much of an error is shown.
const ERROR_CHARACTERS: usize = 300;

pub(super) fn table(messages: &[Listed], can_select: bool) -> Markup {
    html! {
        table.stacked {
            thead { tr {
                @if can_select {
                    th.w-check {
                        span.unseen { "Select" }
                        input #select-all type="checkbox" aria-label="Select this page" data-needs-script hidden;
                    }
                }
                th.w-m { "State" } th { "Type" } th.w-m { "Source" } th.w-share { "Subject or tenant" }
                th.w-share.optional { "Event id" } th.w-l.number { "Received" }
            } }
            tbody {
                @for Listed { record, error } in messages {
                    tr id={ "message-" (record.id) } data-opens {
                        @if can_select {
                            td.check {
                                input id={ "select-" (record.id) } type="checkbox" name="id" value=(record.id)
                                    aria-label={ "Select message " (record.id) };
                            }
                        }
                        td { (state_badge(record.state)) }
                        td.lead {
                            a.name.clip href=(Link::message(record.id)) {
                                (record.event_type.as_deref().unwrap_or("No type"))
                            }
                            @if let Some(error) = error {
                                @let error = shortened(error, ERROR_CHARACTERS);
                                span.clip.small.muted title=(error) { (error) }
                            }
                        }
                        td { span.clip { (record.source) } }
                        td {
                            @if let Some(about) = record.tenant.as_ref().or(record.subject.as_ref()) {
                                span.clip title=(about) { (about) }
                            }
                        }
                        td.optional { span.clip.mono.muted title=(record.event_id) { (record.event_id) } }
                        td.number.muted { (time(record.received_at)) }
                    }
                }
            }
        }
    }
}
