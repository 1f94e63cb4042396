//! Replaying, retrying, cancelling and erasing. A GET counts and asks; a POST acts on what was counted.

use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;
use switchboard_operations::{
    Confirmation, Counted, Filter, Operations, Paging, Permission, Result, Run, Scope, State,
};
use switchboard_web::parts::{capitalised, question, switch, time};
use switchboard_web::words::counted;

use super::confirming::{counted_field, in_the_background_if_slow, live};
use super::layout::Width;
use super::link::Link;
use super::notice::Done;
use super::problem::{Answer, Problem, Segments};
use super::visit::{Visit, Visiting};
use crate::Load;

const TOO_WIDE: &str =
    "that would touch too much: first narrow the list, such as by a source, a handler or a time";
/// The states that a replay can start from, the likeliest first.
const REPLAYABLE: [State; 5] =
    [State::Failed, State::Unhandled, State::Cancelled, State::Filtered, State::Processed];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum MessageAction {
    Replay,
    /// A replay of what is pending.
    Retry,
    Cancel,
    Erase,
}

/// What an action did, or would do.
#[derive(Default)]
struct Outcome {
    count: usize,
    /// What else a person should know.
    remarks: Vec<String>,
    endpoints: usize,
    tokens: usize,
    sources: usize,
    files: usize,
    /// Whether a copy of something erased may be left, which no worker will remove.
    leaves_copies: bool,
    /// How many messages were passed over, because an application had locked their rows.
    locked: usize,
}

impl MessageAction {
    pub(super) const ALL: [Self; 4] = [Self::Replay, Self::Retry, Self::Cancel, Self::Erase];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Replay => "Replay",
            Self::Retry => "Retry now",
            Self::Cancel => "Cancel",
            Self::Erase => "Erase",
        }
    }

    /// Whether it is worth offering for work in this state, or in any.
    pub(super) fn suits(self, state: Option<State>) -> bool {
        state.is_none_or(|state| match self {
            Self::Replay => REPLAYABLE.contains(&state),
            Self::Retry => state == State::Pending,
            Self::Cancel => State::UNFINISHED.contains(&state),
            Self::Erase => true,
        })
    }

    /// Whether it can be done to everything that a filter matches.
    pub(super) fn accepts(self, filter: &Filter) -> bool {
        self.suits(filter.state)
            && match self {
                Self::Replay if filter.replays_successes() => {
                    Filter { state: None, ..filter.clone() }.is_narrow()
                }
                Self::Replay | Self::Retry => true,
                Self::Cancel | Self::Erase => filter.is_narrow(),
            }
    }

    pub(super) fn page(self) -> Link {
        Link::to("actions").join(self)
    }

    /// A button that leads to the question, and after it comes back.
    pub(super) fn button(self, filter: &Filter, back: &Link) -> Markup {
        let link = self.page().filtered(filter).with("back", back);
        html! { a.button.small.risky[self == Self::Erase] href=(link) { (self.label()) "…" } }
    }

    fn consequence(self, state: Option<State>) -> &'static str {
        match (self, state) {
            (Self::Replay, Some(State::Processed)) => {
                "Work that has already succeeded runs again, under the same ids. A handler or \
                 endpoint that does not expect a repeat will do its job twice."
            }
            (Self::Replay, Some(State::Unhandled | State::Filtered)) => {
                "Each is routed again, by the handlers as they are configured now."
            }
            (Self::Replay, Some(State::Cancelled)) => {
                "Each cancelled delivery is tried again, with all its retries."
            }
            (Self::Replay, _) => {
                "Each failed delivery is tried again, with all its retries. What succeeded is left alone."
            }
            (Self::Retry, _) => {
                "Each delivery that waits for a retry is tried now, and its schedule goes on from \
                 there. If its handler or endpoint asked for a pause, that pause ends."
            }
            (Self::Cancel, _) => {
                "Pending, failed and unhandled work is given up on. It can be replayed until it is pruned."
            }
            (Self::Erase, _) => {
                "Payloads, subjects and outputs are removed, and what waits is cancelled. Event ids \
                 stay, so a redelivery is still a duplicate. This cannot be undone."
            }
        }
    }

    fn done(self) -> Done {
        match self {
            Self::Replay => Done::Replayed,
            Self::Retry => Done::Retried,
            Self::Cancel => Done::Cancelled,
            Self::Erase => Done::Erased,
        }
    }

    async fn run(
        self,
        operations: &Operations,
        scope: &Scope,
        filter: &Filter,
        confirmation: &Confirmation,
    ) -> Result<Outcome> {
        let (run, mut outcome) = (Run::with(confirmation), Outcome::default());
        match self {
            Self::Replay | Self::Retry => {
                let replayed = operations.replay(scope, filter, run).await?;
                outcome.count = replayed.count;
                let left = [
                    (replayed.superseded, "a newer job has taken its place"),
                    (replayed.unhandled, "still no handler wants it"),
                    (replayed.filtered, "every handler still turns it away"),
                ];
                for (count, why) in left.into_iter().filter(|(count, _)| *count > 0) {
                    outcome
                        .remarks
                        .push(format!("{} will not run: {why}.", counted(count, "message")));
                }
            }
            Self::Cancel => {
                let cancelled = operations.cancel(scope, filter, run).await?;
                (outcome.count, outcome.locked) = (cancelled.count, cancelled.locked);
            }
            Self::Erase => {
                let erased = operations.erase(scope, filter, run).await?;
                (outcome.count, outcome.endpoints) = (erased.count, erased.endpoints);
                (outcome.tokens, outcome.files) = (erased.tokens, erased.files);
                (outcome.sources, outcome.locked) = (erased.sources, erased.locked);
                outcome.leaves_copies =
                    erased.unreached + erased.lagging_nodes > 0 || erased.needs_compacting;
                if erased.unreached > 0 {
                    let files = counted(erased.unreached, "file");
                    outcome.remarks.push(format!("Out of reach: {files} in the state directory."));
                }
            }
        }
        Ok(outcome)
    }
}

/// The filter in the address, and the page to go back to.
fn read_address(visit: &Visit, action: MessageAction) -> Result<(Filter, Link), Problem> {
    let here = visit.here();
    let mut filter = here.without(&["back", "selection", "which"]).filter()?;
    // With no box ticked, what is left of the filter would mean far more than was asked for.
    if here.get("selection").is_some() && filter.id.is_empty() {
        return Err(Problem::invalid("no message is selected: go back and tick some"));
    }
    if action == MessageAction::Retry {
        filter.state = Some(State::Pending);
    }
    Ok((filter, here.get("back").map_or_else(Link::messages, Link::to)))
}

pub(super) async fn ask(
    Extension(visit): Visiting,
    Segments(action): Segments<MessageAction>,
) -> Answer {
    let (operations, scope) = (visit.operations(), visit.scope(Permission::Change)?);
    let (filter, back) = read_address(&visit, action)?;
    let (mut filter, counting) = (filter.pinned()?, Confirmation::counting());

    let load = if filter.id.is_empty() { Load::Scan } else { Load::Read };
    let mut states = Vec::new();
    let count = async {
        if action == MessageAction::Replay && filter.state.is_none() {
            states = replayable_states(operations, &scope, &filter).await?;
            let chosen = visit.here().get("which").and_then(|state| state.parse().ok());
            filter.state = Some(chosen.or(states.first().copied()).unwrap_or(State::Failed));
        }
        action.run(operations, &scope, &filter, &counting).await
    };
    let counted_in_time = visit.read_if_quick(load, count).await.map_err(|error| {
        let is_too_wide = error.field.as_deref() == Some("filter");
        if is_too_wide { Problem::invalid(TOO_WIDE) } else { error.into() }
    });
    let Some(outcome) = counted_in_time? else {
        let waiting = html! { .card { .empty {
            h1 { (action.label()) }
            (visit.loading("Counting what that would change"))
            a.button href=(back) { "Go back" }
        } } };
        return Ok(visit.page(action.label(), Width::Narrow, live(waiting)));
    };

    let has_effect =
        outcome.count + outcome.endpoints + outcome.tokens + outcome.sources + outcome.files > 0;
    let deed = match action {
        MessageAction::Retry => format!("Retry {} now", counted(outcome.count, "message")),
        _ => format!("{} {}", action.label(), counted(outcome.count, "message")),
    };
    let title = if has_effect { format!("{deed}?") } else { format!("Nothing to {action}") };
    let is_risky = action == MessageAction::Erase
        || (action == MessageAction::Replay && filter.replays_successes());
    let choice = |state: &State| {
        let link = visit.here().with("which", state.as_str());
        (capitalised(state.as_str()), link, filter.state == Some(*state))
    };
    let body = html! {
        @if states.len() > 1 { div { (switch("Which of them", states.iter().map(choice))) } }
        p.(if is_risky && has_effect { "notice bad" } else { "muted" }) { (action.consequence(filter.state)) }
        (description(&filter))
        (remarks(&outcome, &counting))
        (counted_field(&counting))
    };
    let buttons = html! {
        @if has_effect { button.button.primary.risky[is_risky] { (deed) } }
        a.button href=(back) { "Go back" }
    };
    let target = action.page().filtered(&filter).with("back", &back);
    Ok(visit.page(action.label(), Width::Narrow, live(question(&title, &target, body, buttons))))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ConfirmationForm {
    pub(super) counted: String,
}

pub(super) async fn run(
    Extension(visit): Visiting,
    Segments(action): Segments<MessageAction>,
    Form(form): Form<ConfirmationForm>,
) -> Answer {
    let (operations, scope) = (visit.operations().clone(), visit.scope(Permission::Change)?);
    let (filter, back) = read_address(&visit, action)?;
    let Some(confirmation) = Confirmation::from_text(&form.counted) else {
        // Nothing was counted, so ask first. The dry run reports a request that could never work.
        let counting = Confirmation::counting();
        visit
            .admin
            .in_turn(Load::Scan, action.run(&operations, &scope, &filter, &counting))
            .await?;
        return Ok(visit.redirect(visit.here()));
    };
    let work = async move {
        let outcome = action.run(&operations, &scope, &filter, &confirmation).await?;
        if outcome.locked > 0 {
            return Ok(Done::Locked.to(outcome.locked));
        }
        let done = if outcome.leaves_copies { Done::ErasedInPart } else { action.done() };
        Ok(done.to(outcome.count))
    };
    Ok(visit.done(in_the_background_if_slow(&visit, work).await?, &back))
}

/// The states that matching messages are in and can be replayed from.
async fn replayable_states(
    operations: &Operations,
    scope: &Scope,
    filter: &Filter,
) -> Result<Vec<State>> {
    let mut states = Vec::new();
    for state in REPLAYABLE {
        let in_state = Filter { state: Some(state), ..filter.clone() };
        if MessageAction::Replay.accepts(&in_state)
            && !operations.list(scope, &in_state, &Paging::first(1)).await?.data.is_empty()
        {
            states.push(state);
        }
    }
    Ok(states)
}

/// Which messages are meant, in words.
pub(super) fn description(filter: &Filter) -> Markup {
    let link = Link::messages().filtered(filter);
    html! {
        dl.facts.block {
            @if !filter.id.is_empty() {
                dt { "Messages" }
                dd.row { @for id in &filter.id { a href=(Link::message(*id)) { "#" (id) } } }
            }
            @for (name, value) in link.without(&["id"]).parameters() {
                dt { (capitalised(&name.replace('_', " "))) }
                dd { @if let Ok(at) = value.parse() { (time(at)) } @else { (value) } }
            }
        }
    }
}

fn remarks(outcome: &Outcome, counting: &Confirmation) -> Markup {
    let staged = counting.recorded(Counted::StagedEvent);
    html! {
        @for remark in &outcome.remarks { p.notice.warn { (remark) } }
        @if outcome.endpoints > 0 {
            p.notice.bad { "The tenant's " (counted(outcome.endpoints, "endpoint")) " will be removed too." }
        }
        @if outcome.sources > 0 {
            p.notice.bad { "The tenant's " (counted(outcome.sources, "stored source")) " will be removed too." }
        }
        @if outcome.tokens > 0 {
            p.notice.bad { "The tenant's " (counted(outcome.tokens, "token")) " will stop working." }
        }
        @if outcome.files > 0 {
            p.notice.bad { (counted(outcome.files, "refused or set-aside request")) " will be deleted too." }
        }
        @if staged > 0 {
            p.notice.plain {
                "That includes " (counted(staged, "emitted event"))
                " that no list shows yet, because no worker has taken them in."
            }
        }
    }
}
