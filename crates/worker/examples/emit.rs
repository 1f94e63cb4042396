//! Records an order and announces it in one transaction. The ledger's tables live in the
//! application's own database; `switchboard migrate` puts them there.
//!
//!     cargo run -p switchboard-worker --example emit -- sqlite://switchboard.db 1001

use switchboard_worker::outbox::Emit;
use switchboard_worker::sqlx::{self, Connection, SqliteConnection};

#[tokio::main]
async fn main() -> Result<(), switchboard_worker::BoxError> {
    let mut args = std::env::args().skip(1);
    let (url, order) = args.next().zip(args.next()).ok_or("usage: emit sqlite://FILE ORDER")?;
    // With PostgreSQL, use `PgConnection` and a plain `begin`; `within` takes either.
    let mut database = SqliteConnection::connect(&url).await?;
    let mut tx = database.begin_with("BEGIN IMMEDIATE").await?;

    sqlx::query("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY)")
        .execute(&mut *tx)
        .await?;
    sqlx::query("INSERT INTO orders VALUES ($1) ON CONFLICT DO NOTHING")
        .bind(&order)
        .execute(&mut *tx)
        .await?;
    let payload = &serde_json::json!({ "order": order }).to_string();
    let event =
        Emit { event_type: "order.placed", payload, idempotency_key: Some(&order), tenant: None };
    let id = event.within(&mut tx).await?;

    tx.commit().await?;
    println!("{id}");
    Ok(())
}
