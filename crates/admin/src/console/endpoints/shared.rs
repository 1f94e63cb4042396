//! What the pages about endpoints share.

use maud::{Markup, html};
use strum::{Display, EnumString, VariantArray};
use switchboard_operations::{Endpoint, Permission, Scope};
use switchboard_web::parts::{Tone, badge, capitalised};

use crate::console::problem::Problem;
use crate::console::visit::Visit;

/// How an endpoint is doing, in one word.
#[derive(Clone, Copy, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Health {
    Failing,
    Healthy,
    /// It has been sent nothing but tests since it was added, enabled or given a new URL.
    Untried,
    Paused,
    Disabled,
}

impl Health {
    pub(super) fn of(endpoint: &Endpoint) -> Self {
        match endpoint {
            Endpoint { active: false, .. } => Self::Disabled,
            _ if endpoint.pause.paused => Self::Paused,
            Endpoint { untried: true, .. } => Self::Untried,
            Endpoint { failing_since: Some(_), .. } => Self::Failing,
            _ => Self::Healthy,
        }
    }

    pub(super) fn label(self) -> String {
        capitalised(&self.to_string())
    }

    pub(super) fn badge(self) -> Markup {
        let tone = match self {
            Self::Failing => Tone::Bad,
            Self::Healthy => Tone::Good,
            Self::Paused => Tone::Warn,
            Self::Untried | Self::Disabled => Tone::Plain,
        };
        badge(tone, &self.label())
    }
}

/// An endpoint, if the caller has this permission.
pub(super) async fn open(
    visit: &Visit,
    permission: Permission,
    id: i64,
) -> Result<(Scope, Endpoint), Problem> {
    let scope = visit.scope(permission)?;
    let endpoint = visit.read(visit.operations().endpoint(&scope, id)).await?;
    Ok((scope, endpoint))
}

/// Says which endpoint a question is about.
pub(super) fn identity(endpoint: &Endpoint) -> Markup {
    html! {
        dl.facts.block {
            dt { "URL" } dd { code { (endpoint.url) } }
            @if let Some(tenant) = &endpoint.tenant { dt { "Tenant" } dd { (tenant) } }
        }
    }
}
