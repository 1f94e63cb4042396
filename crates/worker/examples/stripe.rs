//! A Stripe handler in Rust that is safe to run twice. In `switchboard.toml`:
//!
//! ```toml
//! [[handler]]
//! name = "billing"
//! source = "stripe"
//! events = ["invoice.paid"]
//! rust = true
//! ```
//!
//! Then run this program in place of `switchboard work`.

use serde::Deserialize;
use switchboard_worker::sqlx::{self, SqlitePool};
use switchboard_worker::{BoxError, Config, Handler, Message, Worker, async_trait};

struct Billing(SqlitePool);

#[derive(Deserialize)]
struct Event {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    object: Invoice,
}

#[derive(Deserialize)]
struct Invoice {
    id: String,
    customer: String,
    amount_paid: i64,
}

#[async_trait]
impl Handler for Billing {
    async fn handle(&self, message: Message<'_>) -> Result<(), BoxError> {
        let invoice = message.payload::<Event>()?.data.object;
        // Keyed by the invoice and not the event, because Stripe can send two events for one change.
        sqlx::query("INSERT INTO payments VALUES ($1, $2, $3) ON CONFLICT (invoice) DO NOTHING")
            .bind(invoice.id)
            .bind(invoice.customer)
            .bind(invoice.amount_paid)
            .execute(&self.0)
            .await?;
        Ok(())
    }
}

async fn open_shop(config: &Config) -> Result<SqlitePool, BoxError> {
    let options =
        sqlx::sqlite::SqliteConnectOptions::new().filename(config.directory().join("shop.db"));
    let shop = SqlitePool::connect_with(options.create_if_missing(true)).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS payments (invoice TEXT PRIMARY KEY, customer TEXT, cents INTEGER)").execute(&shop).await?;
    Ok(shop)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let config = Config::load(Config::FILE.as_ref())?;
    let billing = Billing(open_shop(&config).await?);
    let worker = Worker::new(config).await?.handler("billing", billing);
    Ok(worker.run(async { drop(tokio::signal::ctrl_c().await) }).await?)
}

/// A handler's test needs no signature and no receiver: it ingests the event.
#[tokio::test]
async fn an_invoice_is_recorded_once() -> Result<(), BoxError> {
    let dir = tempfile::tempdir()?;
    let handler = "[[handler]]\nname = 'billing'\nsource = 'stripe'\nrust = true";
    let config = Config::parse(handler, &dir.path().join(Config::FILE))?;
    switchboard_worker::StateDir::init(&config.state_dir)?;
    let shop = open_shop(&config).await?;
    let worker = Worker::new(config.clone()).await?.handler("billing", Billing(shop.clone()));

    let payload = r#"{"data":{"object":{"id":"in_1","customer":"cus_1","amount_paid":4200}}}"#;
    let line = |id| {
        format!("{{\"event_id\":\"{id}\",\"event_type\":\"invoice.paid\",\"payload\":{payload}}}\n")
    };
    let lines = ["evt_1", "evt_2"].map(line).concat();
    switchboard_worker::ingest(
        worker.ledger(),
        &config,
        &"stripe".parse()?,
        lines.as_bytes(),
        drop,
    )
    .await?;
    worker.run_once().await?;

    let messages = worker.ledger().list(&Default::default(), 10).await?;
    assert_eq!(
        messages.iter().map(|message| message.state.as_str()).collect::<Vec<_>>(),
        ["processed"; 2]
    );
    let payments: Vec<(String, i64)> =
        sqlx::query_as("SELECT customer, cents FROM payments").fetch_all(&shop).await?;
    assert_eq!(payments, [("cus_1".into(), 4200)]);
    Ok(())
}
