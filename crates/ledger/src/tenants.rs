//! Tenants' records. A tenant needs none in order to be named in an emit.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::database::rows::{FromRow, Row};
use crate::database::sql::{Sql, row, sql};
use crate::error::Result;
use crate::handle::{Ledger, Tx};
use crate::seek::{Placed, Position, Seek};

/// An application's own notes on a tenant or an endpoint.
pub type Metadata = BTreeMap<String, String>;

/// A tenant's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Tenant {
    /// The name that its messages, endpoints and tokens carry. It never changes.
    pub tenant: String,
    /// A random id, which reveals no count.
    pub id: String,
    /// What Svix's API finds it by, besides its id. At first that is the same as `tenant`.
    pub uid: Option<String>,
    /// What people call it.
    pub name: String,
    /// The application's own notes.
    pub metadata: BTreeMap<String, String>,
    /// When the record was made.
    pub created_at: Timestamp,
    /// When the record last changed.
    pub updated_at: Timestamp,
}

/// What to set in a tenant's record. What is `None` stays, and an empty `uid` is removed.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the fields are those of `Tenant`")]
pub struct TenantEdit {
    pub uid: Option<String>,
    pub name: Option<String>,
    pub metadata: Option<Metadata>,
}

/// A new random id that starts with `prefix`.
pub fn new_public_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}

pub(crate) fn read_metadata(row: &Row) -> Result<Metadata> {
    let text = row.optional::<String>("metadata")?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}

impl Ledger {
    /// Part of the list of records, which is in the order of their making.
    pub async fn tenants(&self, seek: &Seek) -> Result<Vec<Placed<Tenant>>> {
        let query = sql!("SELECT * FROM switchboard_tenants WHERE TRUE");
        let rows = self.read(query.then(seek.by(&["id"], |past| row![past.0]))).await?.into_iter();
        rows.map(|row| Ok((Position(row.get("id")?, 0, String::new()), Tenant::from_row(&row)?)))
            .collect()
    }

    /// The record of the tenant with this name.
    pub async fn tenant(&self, tenant: &str) -> Result<Option<Tenant>> {
        Ok(self.read(with("tenant", tenant)).await?.records()?.pop())
    }

    /// The record that has this id, or else this uid.
    pub async fn tenant_by_id_or_uid(&self, id: &str) -> Result<Option<Tenant>> {
        let query = with("uid", id).then(sql!("UNION ALL")).then(with("public_id", id));
        let found: Vec<Tenant> = self.read(query).await?.records()?;
        Ok(found.into_iter().max_by_key(|tenant| tenant.id == id))
    }

    /// Makes a record for a new tenant, with this id or a random one. The tenant is named after its uid, or
    /// after its id if its uid is missing, too long or another tenant's name. `None` if the uid or the id is taken.
    pub async fn add_tenant(
        &self,
        id: Option<&str>,
        fields: &TenantEdit,
    ) -> Result<Option<Tenant>> {
        let id = id.map_or_else(|| new_public_id("app"), String::from);
        let mut tx = self.begin_in_turn().await?;
        let mut tenant =
            fields.uid.as_ref().filter(|uid| (1..=255).contains(&uid.len())).unwrap_or(&id);
        if !tx.fetch(with("tenant", tenant)).await?.is_empty() {
            tenant = &id;
        }
        let added = match tx.insert_tenant(tenant, &id, None).await? {
            true => tx.edit_tenant("add", tenant, fields).await?,
            false => None,
        };
        tx.end_with(added).await
    }

    /// Changes a tenant's record, and makes one first if it has none. Also says whether it made one.
    /// `None` if the new uid is taken.
    pub async fn save_tenant(
        &self,
        tenant: &str,
        fields: &TenantEdit,
    ) -> Result<Option<(Tenant, bool)>> {
        let mut tx = self.begin_in_turn().await?;
        let is_new = tx.ensure_tenant(tenant).await?;
        let saved = tx.edit_tenant(if is_new { "add" } else { "update" }, tenant, fields).await?;
        tx.end_with(saved.map(|record| (record, is_new))).await
    }

    /// Removes a tenant's record, and nothing else of the tenant's.
    pub async fn remove_tenant(&self, tenant: &str) -> Result<()> {
        let mut tx = self.begin_in_turn().await?;
        if tx.delete_tenant(tenant).await? {
            tx.audit("remove", &format!("tenant:{tenant}"), Some(tenant), None).await?;
        }
        tx.commit().await.map(drop)
    }
}

fn with(column: &str, value: &str) -> Sql {
    sql!(format!("SELECT * FROM switchboard_tenants WHERE {column} = ?"), value)
}

impl Tx {
    /// Gives a tenant a record if it has none, and says whether it did. The transaction must have its turn.
    pub(crate) async fn ensure_tenant(&mut self, tenant: &str) -> Result<bool> {
        let uid = self.fetch(with("uid", tenant)).await?.is_empty().then_some(tenant);
        self.insert_tenant(tenant, &new_public_id("app"), uid).await
    }

    /// Its links to the portal go too, because a later tenant can get the same name.
    pub(crate) async fn delete_tenant(&mut self, tenant: &str) -> Result<bool> {
        self.delete_portal_links(tenant, None).await?;
        let delete = sql!("DELETE FROM switchboard_tenants WHERE tenant = ? RETURNING id", tenant);
        Ok(!self.fetch(delete).await?.is_empty())
    }

    async fn insert_tenant(&mut self, tenant: &str, id: &str, uid: Option<&str>) -> Result<bool> {
        let insert =
            "INSERT INTO switchboard_tenants (tenant, public_id, uid, name, created_at, updated_at)
            VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id";
        let now = Timestamp::now();
        Ok(!self.fetch(sql!(insert, tenant, id, uid, tenant, now, now)).await?.is_empty())
    }

    /// `None` if the new uid is taken.
    async fn edit_tenant(
        &mut self,
        action: &str,
        tenant: &str,
        fields: &TenantEdit,
    ) -> Result<Option<Tenant>> {
        let others = "SELECT 1 FROM (SELECT tenant FROM switchboard_tenants WHERE uid = ?
            UNION ALL SELECT tenant FROM switchboard_tenants WHERE public_id = ?) AS holders WHERE tenant <> ?";
        if let Some(uid) = &fields.uid
            && !self.fetch(sql!(others, uid, uid, tenant)).await?.is_empty()
        {
            return Ok(None);
        }
        let update = sql!(
            "UPDATE switchboard_tenants SET uid = nullif(coalesce(?, uid), ''), name = coalesce(?, name),
               metadata = coalesce(?, metadata), updated_at = ? WHERE tenant = ? RETURNING *",
            fields.uid.as_ref(),
            fields.name.as_ref(),
            fields.metadata.as_ref().map(|metadata| json!(metadata).to_string()),
            Timestamp::now(),
            tenant
        );
        let saved: Option<Tenant> = self.fetch(update).await?.records()?.pop();
        let details = saved.as_ref().map(|saved| json!({ "name": saved.name, "uid": saved.uid }));
        self.audit(action, &format!("tenant:{tenant}"), Some(tenant), details).await?;
        Ok(saved)
    }

    /// Commits if there is a result, and otherwise rolls back.
    pub(crate) async fn end_with<T>(self, result: Option<T>) -> Result<Option<T>> {
        match result {
            Some(_) => self.commit().await.map(|_| result),
            None => self.roll_back().await.map(|()| None),
        }
    }
}

impl FromRow for Tenant {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            tenant: row.get("tenant")?,
            id: row.get("public_id")?,
            uid: row.optional("uid")?,
            name: row.get("name")?,
            metadata: read_metadata(row)?,
            created_at: row.get("created_at")?,
            updated_at: row.get("updated_at")?,
        })
    }
}
