//! `tenant …`.

use anyhow::Result;
use switchboard_operations::{NewPortalLink, Operations, Tenant, TenantChange};

use super::endpoint_fields::parse_metadata;
use super::pages::Pages;
use super::scope;
use crate::output::{Output, brief, or_dash, time};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tenants that have records, oldest first
    List(Pages),
    /// Show a tenant's record
    Show {
        /// The tenant, as its events and endpoints name it
        tenant: String,
    },
    /// Change a tenant's record, or make one
    Set {
        /// The tenant, as its events and endpoints name it
        tenant: String,
        /// What people call it
        #[arg(long)]
        name: Option<String>,
        /// A note of your own; may be repeated, and replaces all earlier ones
        #[arg(long, value_name = "NAME=VALUE")]
        metadata: Option<Vec<String>>,
    },
    /// Print a link that opens the portal for a tenant, once, within an hour
    Link {
        /// The tenant, as its events and endpoints name it
        tenant: String,
        /// The session can only look, and sees no secret
        #[arg(long)]
        read_only: bool,
    },
    /// End all of a tenant's links to the portal, and its sessions there
    Revoke {
        /// The tenant, as its events and endpoints name it
        tenant: String,
    },
}

impl Command {
    pub async fn run(self, operations: &Operations, out: Output) -> Result<()> {
        match self {
            Self::List(pages) => {
                let scope = scope(None)?;
                let read = async |paging: &_| operations.tenants(&scope, paging).await;
                pages.print(read, |tenants| print(out, tenants)).await
            }
            Self::Show { tenant } => {
                print(out, &[operations.tenant(&scope(Some(&tenant))?).await?])
            }
            Self::Set { tenant, name, metadata } => {
                let change = TenantChange {
                    name,
                    metadata: metadata.as_deref().map(parse_metadata).transpose()?,
                    uid: None,
                };
                print(out, &[operations.save_tenant(&scope(Some(&tenant))?, &change).await?.value])
            }
            Self::Link { tenant, read_only } => {
                let new = NewPortalLink { read_only, ..NewPortalLink::default() };
                let link = operations.new_portal_link(&scope(Some(&tenant))?, None, &new).await?;
                out.record(&link, || vec![link.url.clone()])
            }
            Self::Revoke { tenant } => {
                let done = operations.revoke_portal_links(&scope(Some(&tenant))?, None).await?;
                out.record(&done, || vec![format!("Links and sessions ended: {}", done.revoked)])
            }
        }
    }
}

fn print(out: Output, tenants: &[Tenant]) -> Result<()> {
    out.table(tenants, ["TENANT", "NAME", "ID", "ADDED", "METADATA"], |one| {
        let notes =
            Vec::from_iter(one.metadata.iter().map(|(name, value)| format!("{name}={value}")));
        let notes = (!notes.is_empty()).then(|| brief(&notes.join(" ")));
        [one.tenant.clone(), brief(&one.name), one.id.clone(), time(one.created_at), or_dash(notes)]
    })
}
