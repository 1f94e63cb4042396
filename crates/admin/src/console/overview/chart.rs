//! Messages over time, as stacked bars. Each part of a bar leads to its messages.

use maud::{Markup, html};
use switchboard_operations::{Period, State, Stats, Step};
use switchboard_web::parts::{Detail, Tone, time_in};
use switchboard_web::words::number;

use crate::console::link::Link;
use crate::console::parts::count_link;

/// The least height of a part that has any message, in percent, so that one failure can be seen.
const LEAST_HEIGHT: f64 = 2.0;
/// The share of a step's width that its bar leaves empty.
const GAP: f64 = 0.24;

pub(super) fn chart(stats: &Stats) -> Markup {
    let steps = &stats.steps;
    let top = round_up(steps.iter().map(|step| step.tally.received).max().unwrap_or_default());
    let detail = if stats.period == Period::Week { Detail::Day } else { Detail::Clock };
    let width = 100.0 / steps.len() as f64;
    html! {
        // The table below says the same to a keyboard or a screen reader.
        .body.chart aria-hidden="true" {
            .scale { @for mark in [top, top / 2, 0] { span { (number(mark)) } } }
            svg {
                @for y in ["0", "50%", "100%"] { line x1="0" x2="100%" y1=(y) y2=(y) {} }
                @for (position, step) in steps.iter().enumerate() {
                    (bar(step, position as f64 * width, width, top))
                }
            }
            .axis {
                @for step in steps.iter().step_by(steps.len() / 4) { (time_in(detail, step.since)) }
                span { "Now" }
            }
        }
        details #steps {
            summary.foot.small.muted { "As a table" span #readout .readout aria-hidden="true" {} }
            (table(steps))
        }
    }
}

/// The top of the scale: a round number whose half is whole.
fn round_up(most: usize) -> usize {
    let unit = 10_usize.pow(most.max(1).ilog10());
    most.max(4).next_multiple_of(if most < 20 { 4 } else { unit })
}

fn messages_of(step: &Step) -> Link {
    Link::messages().with("since", step.since).with("until", step.until)
}

fn bar(step: &Step, left: f64, width: f64, top: usize) -> Markup {
    let (tally, link) = (step.tally, messages_of(step));
    let others = tally.received - tally.failed - tally.pending - tally.processed;
    let parts = [
        (Tone::Bad, Some(State::Failed), tally.failed),
        (Tone::Warn, Some(State::Pending), tally.pending),
        (Tone::Good, Some(State::Processed), tally.processed),
        (Tone::Plain, None, others),
    ];
    let percent = |value: f64| format!("{value:.2}%");
    let mut y = 100.0;
    let drawn = parts.into_iter().filter(|(.., count)| *count > 0).map(|(tone, state, count)| {
        let height = (count as f64 * 100.0 / top as f64).max(LEAST_HEIGHT);
        y -= height;
        let link = state.map_or_else(|| link.clone(), |state| link.with("state", state.as_str()));
        html! {
            a href=(link) tabindex="-1" {
                rect.(tone) x=(percent(left + width * GAP / 2.0)) y=(percent(y))
                    width=(percent(width * (1.0 - GAP))) height=(percent(height)) {}
            }
        }
    });
    let counts = format!(
        "{} received, {} succeeded, {} failed, {} pending",
        number(tally.received),
        number(tally.processed),
        number(tally.failed),
        number(tally.pending)
    );
    html! {
        g data-step=(step.since.to_string()) data-counts=(counts) {
            a href=(link) tabindex="-1" {
                rect.column x=(percent(left)) width=(percent(width)) height="100%" {}
            }
            @for part in drawn { (part) }
        }
    }
}

fn table(steps: &[Step]) -> Markup {
    html! {
        table {
            thead { tr {
                th { "From" } th.number { "Received" } th.number { "Succeeded" } th.number { "Failed" }
            } }
            tbody {
                @for step in steps.iter().rev() {
                    @let link = messages_of(step);
                    tr {
                        td { (time_in(Detail::Day, step.since)) }
                        td.number { (count_link(step.tally.received, None, &link)) }
                        td.number { (count_link(step.tally.processed, None, &link.with("state", "processed"))) }
                        td.number { (count_link(step.tally.failed, Some(Tone::Bad), &link.with("state", "failed"))) }
                    }
                }
            }
        }
    }
}

#[test]
fn the_scale_holds_the_tallest_bar_and_halves_evenly() {
    assert_eq!(
        [0, 1, 5, 17, 20, 21, 99, 101, 4321].map(round_up),
        [4, 4, 8, 20, 20, 30, 100, 200, 5000]
    );
}
