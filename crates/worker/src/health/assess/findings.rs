//! What the rules share: the list that they add to, and some words.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::health::incident::{IncidentKind, OF_A_TENANT, Trouble};

#[derive(Default)]
pub(super) struct Findings {
    pub(super) troubles: Vec<Trouble>,
    /// The kind and the object of each trouble.
    known: BTreeSet<(IncidentKind, String)>,
}

/// What a trouble is about.
pub(super) struct Subject {
    object: String,
    name: String,
}

impl Subject {
    /// A `source`, a `handler`, an `endpoint` or a part of the `installation`.
    pub(super) fn new(kind: &str, name: &str) -> Self {
        Self { object: format!("{kind}:{name}"), name: name.into() }
    }

    /// A source, which may be a tenant's.
    pub(super) fn source(name: &str, tenant: Option<&String>) -> Self {
        let whose = if tenant.is_some() { OF_A_TENANT } else { "" };
        Self { object: format!("source:{name}{whose}"), name: name.into() }
    }

    /// A node keeps its incidents when it is renamed. `part` tells two of one kind apart.
    pub(super) fn node(id: &str, name: &str, part: &str) -> Self {
        Self { object: format!("node:{id}{part}"), name: name.into() }
    }
}

impl Findings {
    /// Adds a trouble, unless its subject has one of this kind already.
    pub(super) fn add(
        &mut self,
        kind: IncidentKind,
        subject: Subject,
        summary: String,
        fix: impl Into<String>,
    ) {
        let Subject { object, name: about } = subject;
        if self.known.insert((kind, object.clone())) {
            self.troubles.push(Trouble {
                kind,
                object,
                about,
                summary,
                fix: fix.into(),
                is_passing: false,
            });
        }
    }

    /// Says that a worker's restart explains the trouble that was added last.
    pub(super) fn may_pass(&mut self) {
        self.troubles.last_mut().into_iter().for_each(|trouble| trouble.is_passing = true);
    }
}

pub(super) fn has_passed(length: Duration, since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(since).as_secs() >= length.as_secs() as i64
}

/// The words that follow the name of a source or an endpoint, if it is a tenant's.
pub(super) fn of_tenant(tenant: Option<&String>) -> String {
    tenant.map(|tenant| format!(" of the tenant `{tenant}`")).unwrap_or_default()
}

/// A number with the words that agree with it.
pub(super) fn counted(count: usize, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

/// Such as ``the node `a` `` or ``the nodes `a`, `b` ``.
pub(super) fn named_nodes<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 5;

    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    match names.len() {
        1 => format!("the node {}", names[0]),
        ..=SHOWN => format!("the nodes {}", names.join(", ")),
        all => format!("the nodes {} and {} more", names[..SHOWN].join(", "), all - SHOWN),
    }
}
