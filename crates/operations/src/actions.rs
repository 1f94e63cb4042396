//! Replaying, cancelling and erasing the messages that a filter matches.

use serde::{Deserialize, Serialize};
use switchboard_ledger::{Acted, Acting, Confirmation, Counted, OUTBOX, Record, Selection, State};
use switchboard_worker::{ErasedFiles, LostSources, StateDirErasure, erase_refused};
use utoipa::ToSchema;

use crate::Operations;
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::idempotency::Counts;
use crate::page::Paging;
use crate::scope::{Permission, Scope};

/// How an action is run.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    /// Whether only to count what would be changed.
    pub dry_run: bool,
    /// Told after each batch how many more have been changed.
    pub progress: &'a (dyn Fn(usize) + Sync),
    /// Records what a dry run counts, or limits the real run to that.
    pub confirmation: &'a Confirmation,
}

impl<'a> Run<'a> {
    /// A run over everything that matches, which reports no progress.
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, progress: &|_| {}, confirmation: const { &Confirmation::NotAsked } }
    }

    /// A dry run while `confirmation` is counting, and the real run once it has been given.
    pub fn with(confirmation: &'a Confirmation) -> Self {
        Self { confirmation, ..Self::new(matches!(confirmation, Confirmation::Counting(_))) }
    }

    pub(crate) fn by(&self, scope: &'a Scope) -> Acting<'a> {
        Acting { actor: scope.actor(), dry_run: self.dry_run, progress: self.progress }
    }

    /// The messages that this run may act on.
    pub(crate) fn select(&self, filter: &Filter, scope: &Scope) -> Result<Selection> {
        Ok(Selection { confirmation: self.confirmation.clone(), ..filter.select(scope)? })
    }
}

/// What an action changed, or would change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Changed {
    /// How many messages.
    pub count: usize,
}

/// What was cancelled, or would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Cancelled {
    /// How many messages.
    pub count: usize,
    /// How many messages were left as they were, because an application had locked a row of theirs
    /// in `switchboard_inbox`. It is left out if there were none.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub locked: usize,
}

/// What a replay did, or would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Replayed {
    /// How many messages are due again.
    pub count: usize,
    /// The same number.
    pub replayed: usize,
    /// Jobs that will not run, because their pull request has a newer one.
    pub superseded: usize,
    /// Messages that still have no handler.
    pub unhandled: usize,
    /// Messages that every handler still turns away.
    pub filtered: usize,
    /// Whether emitted messages match too, and were left alone since the filter did not name them.
    pub outbox_left_alone: bool,
}

/// What was erased, or would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Erased {
    /// How many messages.
    pub count: usize,
    /// How many messages were not erased, because an application had locked a row of theirs in
    /// `switchboard_inbox`. It is left out if there were none.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub locked: usize,
    /// How many endpoints were removed with their tenant.
    pub endpoints: usize,
    /// How many tokens were removed with their tenant. It is left out if there were none.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub tokens: usize,
    /// How many stored sources were removed with their tenant. It is left out if there were none.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub sources: usize,
    /// How many nodes have not removed those sources yet, and may still accept their deliveries. It is
    /// left out if there are none.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub lagging_nodes: usize,
    /// How many refused requests, and set-aside files in this machine's state directory, were deleted.
    /// It is left out if there were none.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub files: usize,
    /// How many files or log records there may still hold something that matches: they hold other
    /// messages too, or could not be read or removed. It is left out if there are none.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub unreached: usize,
    /// Present if a reader of the SQLite file keeps a last copy in
    /// the ledger. A worker removes that by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub unfinished: bool,
    /// Present if this build cannot clear a large SQLite file's unused space, so that pieces of what was
    /// erased may be there until it is compacted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_compacting: bool,
}

impl Erased {
    /// What a person must know if some nodes still have the tenant's sources.
    pub fn warning_of_lagging_nodes(&self) -> Option<String> {
        (self.lagging_nodes > 0).then(|| format!(
            "Nodes that may still accept deliveries for the tenant's sources: {}. `switchboard nodes` says which. On each, stop the receiver and erase the tenant before the worker starts again, or what it has accepted will run. If a node still has one of those sources as files, run `switchboard source remove` there.",
            self.lagging_nodes
        ))
    }
}

impl Counts for Changed {}
impl Counts for Cancelled {}
impl Counts for Replayed {}
impl Counts for Erased {}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Filter {
    /// Whether a replay with this filter runs work again that has succeeded, so that a person
    /// should be asked first.
    pub fn replays_successes(&self) -> bool {
        self.state == Some(State::Processed)
    }

    /// Whether it leaves out any message by more than its direction. Cancelling and erasing need that.
    pub fn is_narrow(&self) -> bool {
        Self { outbox: false, without_tests: false, as_listed: false, ..self.clone() }
            != Self::default()
    }

    /// For a tenant, and for an application, a replay means emitted messages unless the filter names
    /// a source, a handler or a message.
    fn with_usual_direction(&self, scope: &Scope) -> Self {
        let is_named = self.source.is_some()
            || self.handler.is_some()
            || !self.id.is_empty()
            || self.as_listed;
        let means_outbox = !is_named && (self.tenant.is_some() || !scope.sees_inbound());
        Self { outbox: self.outbox || means_outbox, ..self.clone() }
    }

    /// Refuses a filter that would let `action` touch everything. A tenant's scope is a filter.
    fn require_narrow(&self, scope: &Scope, action: &str) -> Result<()> {
        if !self.is_narrow() && scope.tenant_name().is_none() {
            let problem =
                format!("{action} needs one, such as a source, a handler, a time or an id");
            return Err(Error::invalid("filter", problem));
        }
        Ok(())
    }
}

impl Operations {
    /// Makes work due again: what has failed, unless the filter gives another state. It means
    /// inbound work unless the filter names emitted messages.
    pub async fn replay(&self, scope: &Scope, filter: &Filter, run: Run<'_>) -> Result<Replayed> {
        scope.require(Permission::Change)?;
        let filter = &filter.with_usual_direction(scope);
        let state = filter.state.unwrap_or(State::Failed);
        let any_state = Filter { state: None, ..filter.clone() };
        let mut selection = run.select(&any_state, scope)?;
        if filter.state == Some(State::Failed) && selection.target.is_none() {
            // Just the messages that `list` finds with this filter.
            selection.state = filter.state;
        }
        match state {
            State::Processed => {
                any_state.require_narrow(scope, "running what has succeeded again")?
            }
            State::Unhandled | State::Filtered | State::Cancelled => self.require_handlers()?,
            State::Superseded => {
                return Err(Error::invalid("state", "only a pull request's newest job can run"));
            }
            State::Pending | State::Failed => {}
        }
        let named = self.named_for_replay(scope, filter).await?;
        let says_which_way = named.is_some()
            || filter.as_listed
            || !filter.id.is_empty()
            || selection.source.is_some()
            || selection.inbound_only
            || selection.target.is_some();
        let mut outbox_left_alone = false;
        if !says_which_way {
            let emitted = Selection { source: Some(OUTBOX.into()), ..selection.for_replay(state) };
            outbox_left_alone = !self.ledger.list(&emitted, 1).await?.is_empty();
            selection.inbound_only = true;
        }
        if let Some(named) = &named {
            selection.ids = vec![named.id];
        }

        let plan = self.current_plan().await?;
        if plan.rules().is_none() && matches!(state, State::Unhandled | State::Filtered) {
            return Err(Error::unavailable("no worker has published its handlers yet: start one"));
        }
        let route = |record: &mut Record, body: &str| plan.route(record, body);
        let done = self
            .ledger_for_action(scope, filter)
            .replay(&selection, state, &route, run.by(scope))
            .await?;
        if let Some(named) = named.filter(|_| done == Default::default()) {
            return Err(why_not_replayed(&named, state));
        }
        Ok(Replayed {
            count: done.replayed,
            replayed: done.replayed,
            superseded: done.superseded,
            unhandled: done.unhandled,
            filtered: done.filtered,
            outbox_left_alone,
        })
    }

    /// Gives up on the pending, failed or unhandled work that matches.
    pub async fn cancel(&self, scope: &Scope, filter: &Filter, run: Run<'_>) -> Result<Cancelled> {
        scope.require(Permission::Change)?;
        // The ledger narrows each state to the delivery's by itself, and needs to be told which.
        let selection = run.select(&Filter { as_listed: false, ..filter.clone() }, scope)?;
        filter.require_narrow(scope, "cancelling")?;
        if filter.state.is_some_and(|state| !State::UNFINISHED.contains(&state)) {
            return Err(Error::invalid(
                "state",
                "only pending, failed or unhandled work can be cancelled",
            ));
        }
        self.require_ids(scope, filter).await?;
        let Acted { count, locked } =
            self.ledger_for_action(scope, filter).cancel(&selection, run.by(scope)).await?;
        Ok(Cancelled { count, locked })
    }

    /// Removes the payloads, subjects and outputs of the messages that match, and cancels what
    /// waits. With a tenant and nothing else, its endpoints, tokens and stored sources go too.
    pub async fn erase(&self, scope: &Scope, filter: &Filter, run: Run<'_>) -> Result<Erased> {
        scope.require(Permission::Change)?;
        let mut selection = self.ledger.name_sources(run.select(filter, scope)?).await?;
        filter.require_narrow(scope, "erasing")?;
        let lost =
            LostSources::find(&self.ledger, &self.config().state_dir, &mut selection).await?;
        self.require_ids(scope, filter).await?;
        let is_by_tenant_alone =
            Filter { tenant: None, as_listed: false, ..filter.clone() } == Filter::default();
        let whole_tenant =
            selection.tenant.as_deref().filter(|_| is_by_tenant_alone && !selection.inbound_only);

        let ledger = self.ledger_for_action(scope, filter);
        let (mut endpoints, mut sources, mut lagging_nodes, mut tokens) = (0, 0, 0, Vec::new());
        if let Some(tenant) = whole_tenant {
            // Before the messages, so that the tenant emits no more meanwhile. A caller's own token
            // goes last, so that it can repeat an erasure that fails.
            tokens = self.tokens_of(tenant).await?;
            tokens.retain(|name| run.confirmation.admits_named(Counted::Token, name));
            for name in tokens.iter().filter(|name| !run.dry_run && *name != scope.actor()) {
                ledger.remove_token(name).await?;
            }
            if !run.dry_run {
                ledger.revoke_portal_links(tenant, None).await?;
            }
            // First, so that nothing more is sent to them meanwhile.
            endpoints = self.remove_endpoints_of(scope, tenant, run).await?;
            (sources, lagging_nodes) =
                self.remove_sources_of(scope, tenant, run.dry_run, run.confirmation).await?;
        }
        let on_disk = StateDirErasure::search(self.plan.clone(), &selection).await;
        let waiting = on_disk.erase_waiting(&ledger, run.by(scope)).await?;
        let Acted { count, locked } = ledger.erase(&selection, run.by(scope)).await?;
        let ErasedFiles { deleted: mut files, unreached } =
            on_disk.remove_copies(&self.ledger, run.dry_run).await?;
        if whole_tenant.is_some() {
            files += lost.remove(&selection, run.dry_run)?;
        }
        if files > 0 && !run.dry_run {
            ledger.audit_erased_files(selection.tenant.as_deref(), files).await?;
        }
        files += erase_refused(&ledger, &selection, run.dry_run).await?;
        let mut unfinished = false;
        if !run.dry_run {
            if let Some(tenant) = whole_tenant {
                ledger.forget_tenant(tenant).await?;
            }
            unfinished = !self.ledger.finish_erasing().await?;
            if locked == 0 && tokens.iter().any(|name| name == scope.actor()) {
                ledger.remove_token(scope.actor()).await?;
            }
        }
        let needs_compacting =
            !run.dry_run && !unfinished && self.ledger.needs_compacting().await?;
        Ok(Erased {
            count: waiting + count,
            locked,
            endpoints,
            tokens: tokens.len(),
            sources,
            lagging_nodes,
            files,
            unreached,
            unfinished,
            needs_compacting,
        })
    }

    /// Rewrites a SQLite file, so that no piece of anything erased is left. Writers wait meanwhile.
    pub async fn compact(&self, scope: &Scope) -> Result<()> {
        scope.require(Permission::Change)?;
        scope.require_everyone("ledger to compact")?;
        match self.ledger.compact().await? {
            true => Ok(()),
            false => {
                Err(Error::conflict("only a SQLite file is compacted: PostgreSQL has VACUUM FULL"))
            }
        }
    }

    pub(crate) async fn remove_endpoints_of(
        &self,
        scope: &Scope,
        tenant: &str,
        run: Run<'_>,
    ) -> Result<usize> {
        let (mut count, mut after) = (0, 0);
        loop {
            let endpoints =
                self.ledger.endpoints(Some(tenant), after, Paging::DEFAULT_LIMIT).await?;
            let mut ids: Vec<_> = endpoints.iter().map(|endpoint| endpoint.id).collect();
            let Some(&last) = ids.last() else { return Ok(count) };
            ids.retain(|id| run.confirmation.allows(Counted::Endpoint, *id));
            run.confirmation.record(Counted::Endpoint, ids.iter().copied());
            if !run.dry_run {
                self.ledger_for(scope).freeing_room().remove_endpoints(&ids, None).await?;
            }
            count += ids.len();
            after = last;
        }
    }

    /// The messages that the filter names by id. One that is not there is an error.
    pub(crate) async fn require_ids(&self, scope: &Scope, filter: &Filter) -> Result<Vec<Record>> {
        if filter.id.is_empty() {
            return Ok(Vec::new());
        }
        let by_id =
            Filter { id: filter.id.clone(), tenant: filter.tenant.clone(), ..Filter::default() };
        let found = self.ledger.list(&by_id.select(scope)?, filter.id.len()).await?;
        let is_found = |id: &i64| found.binary_search_by(|record| id.cmp(&record.id)).is_ok();
        match filter.id.iter().find(|id| !is_found(id)) {
            Some(id) => Err(Error::not_found(format!("message {id}"))),
            None => Ok(found),
        }
    }

    /// The one message that an id or an event id names, if one does. An event id that is both
    /// inbound and emitted means the inbound one.
    async fn named_for_replay(&self, scope: &Scope, filter: &Filter) -> Result<Option<Record>> {
        let mut by_id = self.require_ids(scope, filter).await?;
        if filter.as_listed {
            return Ok(None);
        }
        if let Some(inbound) = by_id.iter().find(|record| filter.outbox && record.source != OUTBOX)
        {
            return Err(Error::invalid("outbox", format!("message {} is inbound", inbound.id)));
        }
        let Some(event) = filter.event.as_ref().filter(|_| by_id.is_empty()) else {
            return Ok(by_id.pop().filter(|_| by_id.is_empty()));
        };
        let selection = Filter { state: None, ..filter.clone() }.select(scope)?;
        let inbound = Selection { inbound_only: true, ..selection.clone() };
        for selection in [&inbound, &selection] {
            if let Some(found) = self.only_holder(selection, event).await? {
                return Ok(Some(found));
            }
        }
        let Filter { source, outbox, tenant, .. } = filter.clone();
        let by_event =
            Filter { event: Some(event.clone()), source, outbox, tenant, ..Filter::default() };
        let by_event = by_event.select(scope)?;
        let is_known =
            |wider| async move { self.ledger.list(&wider, 1).await.map(|found| !found.is_empty()) };
        if !is_known(by_event.clone()).await? {
            return Err(Error::not_found(format!("event {event}")));
        }
        Err(Error::conflict(match &selection.target {
            Some(target)
                if !is_known(Selection { target: Some(target.clone()), ..by_event }).await? =>
            {
                format!("event {event} has no delivery to {target}")
            }
            _ => format!("event {event} does not match the rest of the filter"),
        }))
    }
}

fn why_not_replayed(message: &Record, wanted: State) -> Error {
    let (id, state) = (message.id, message.state.as_str());
    if message.erased_at.is_some() {
        return Error::conflict(format!("message {id} has been erased, so it cannot run again"));
    }
    if message.state == wanted {
        let lacks = match wanted {
            State::Pending => "is already due or running, or has no waiting".into(),
            _ => format!("has no {state}"),
        };
        return Error::conflict(format!("message {id} {lacks} delivery that matches"));
    }
    let error = Error::conflict(match wanted {
        State::Failed => format!("message {id} has not failed: it is {state}"),
        _ => format!("message {id} is not {}: it is {state}", wanted.as_str()),
    });
    if message.state == State::Superseded { error } else { error.suggesting("state", state) }
}
