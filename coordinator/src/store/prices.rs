//! Stored prices. A result gets its price when it is read, so a new price applies to old results.

use regatta_shared::{
    compare::prices::{Prices, StoredPrice, Target},
    results::result::JobResult,
};
use sqlx::{Row as _, any::AnyRow};

use super::{Columns as _, Store};
use crate::error::{Error, Result};

/// Every read of results reads all the prices.
const MAX_PRICES: usize = 10_000;

impl Store {
    /// Replaces the target's price, if it has one.
    pub(crate) async fn set_price(&self, target: Target, per_hour: f64) -> Result<StoredPrice> {
        let mut tx = self.begin().await?;
        let set_ms = self.now(&mut tx).await?;
        let query = self.sql(
            "INSERT INTO prices (agent, part, per_hour, set_ms) VALUES ($1, $2, $3, $4)
             ON CONFLICT (agent, part) DO UPDATE SET per_hour = $3, set_ms = $4",
        );
        let (agent, part) = key(&target);
        query.bind(agent).bind(part).bind(per_hour).bind(set_ms).execute(&mut *tx).await?;
        let count = self.sql("SELECT COUNT(*) AS prices FROM prices").fetch_one(&mut *tx).await?;
        if count.number::<usize>("prices")? > MAX_PRICES {
            return Err(Error::Full(format!("{MAX_PRICES} prices are stored; remove some")));
        }
        tx.commit().await?;
        Ok(StoredPrice { target, per_hour, set_ms })
    }

    pub(crate) async fn remove_price(&self, target: &Target) -> Result<StoredPrice> {
        let query = self.sql(
            "DELETE FROM prices WHERE agent = $1 AND part = $2
             RETURNING agent, part, per_hour, set_ms",
        );
        let (agent, part) = key(target);
        match query.bind(agent).bind(part).fetch_all(&self.pool).await?.first() {
            Some(row) => stored_price(row),
            None => Err(Error::NotFound(format!(
                "`{target}` has no stored price; `regatta price list` shows the prices"
            ))),
        }
    }

    /// The stored prices, in the order of their targets.
    pub(crate) async fn list_prices(&self) -> Result<Vec<StoredPrice>> {
        let query = self.sql("SELECT agent, part, per_hour, set_ms FROM prices");
        let rows = query.fetch_all(&self.pool).await?;
        let mut prices: Vec<_> = rows.iter().map(stored_price).collect::<Result<_>>()?;
        // The databases sort text differently.
        prices.sort_by_cached_key(|price| key(&price.target));
        Ok(prices)
    }

    pub(crate) async fn prices(&self) -> Result<Prices> {
        Ok(self.list_prices().await?.into_iter().collect())
    }

    /// Gives each result its price and its cost.
    pub(crate) async fn add_prices(&self, results: &mut [JobResult]) -> Result<()> {
        let prices = self.prices().await?;
        results.iter_mut().for_each(|result| prices.add_to(result));
        Ok(())
    }
}

/// The columns `agent` and `part`.
fn key(target: &Target) -> (String, String) {
    (target.agent().unwrap_or_default().to_owned(), target.part().unwrap_or_default().to_owned())
}

fn stored_price(row: &AnyRow) -> Result<StoredPrice> {
    let mut parts = vec![row.text("agent")?, row.text("part")?];
    parts.retain(|part| !part.is_empty());
    Ok(StoredPrice {
        target: parts.join("/").parse()?,
        per_hour: row.try_get("per_hour")?,
        set_ms: row.number("set_ms")?,
    })
}
