//! Decides what is wrong. It does no I/O, and nothing else makes that decision.
//!
//! `docs/health.md` gives each kind's rule in words. A rule waits long enough that a restart or a
//! rolling deploy does not trip it.
//!
//! A silent node is judged by its last report, as of the time of that report. So silence neither
//! closes the node's other incidents nor opens new ones.

mod findings;
mod keys;
mod nodes;
mod sources;
mod work;

use self::findings::Findings;
pub use self::nodes::differences;
pub use self::sources::{REFUSALS_NOTED_FOR, early_refusals};
use super::facts::Facts;
use super::incident::Trouble;

/// Everything that is wrong, the gravest first.
pub(super) fn assess(facts: &Facts) -> Vec<Trouble> {
    let mut found = Findings::default();
    sources::assess(facts, &mut found);
    keys::assess(facts, &mut found);
    nodes::assess(facts, &mut found);
    work::assess(facts, &mut found);
    found.troubles.sort_by_key(|trouble| trouble.kind);
    found.troubles
}
