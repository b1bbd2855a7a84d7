//! Measures how fast one agent's samples are stored, against PostgreSQL's `COPY` of the same rows.

use std::time::Instant;

use anyhow::{Context as _, ensure};
use regatta_shared::base::{stats::Distribution, text::figure};
use regatta_testkit::Postgres;
use sqlx::{Connection as _, PgConnection};
use tokio_stream::StreamExt as _;

use crate::{
    lab::{self, Lab},
    table::Table,
};

const SAMPLES: u32 = 50_000;
const TURNS: usize = 5;

pub(crate) async fn measure(table: &mut Table) -> anyhow::Result<()> {
    let postgres = Postgres::with_settings("");
    let mut lab = Lab::start(1, Some(&postgres)).await?;
    let mut db = PgConnection::connect(&postgres.url).await?;
    let mut uploads = Vec::new();
    let mut text_copies = Vec::new();
    let mut binary_copies = Vec::new();
    for _ in 0..TURNS {
        empty(&mut db).await?;
        lab.submit(lab::spec(0..1, 1, SAMPLES)?).await?;
        uploads.push(f64::from(SAMPLES) / lab.next_round().await?.uploading.as_secs_f64());
        text_copies.push(copy_rate(&mut db, "text").await?);
        binary_copies.push(copy_rate(&mut db, "binary").await?);
    }
    let median = |rates| Distribution::of(rates).p50.context("nothing was stored");
    let upload = median(uploads)?;
    let copy = median(text_copies)?;
    let target = format!("two thirds of `COPY`'s {}", figure(copy));
    table.check("Samples stored a second", upload, &target, upload >= copy * 2.0 / 3.0);
    table.show("The same rows by `COPY` in its binary format", median(binary_copies)?);
    Ok(())
}

/// Reads the samples out, stores them again by one `COPY`, and returns its rows a second.
async fn copy_rate(db: &mut PgConnection, format: &str) -> anyhow::Result<f64> {
    let copy_out = format!("COPY samples TO STDOUT (FORMAT {format})");
    let rows: Vec<_> = db.copy_out_raw(&copy_out).await?.collect::<Result<_, _>>().await?;
    let data = rows.concat();
    empty(db).await?;
    let began = Instant::now();
    let mut copy = db.copy_in_raw(&format!("COPY samples FROM STDIN (FORMAT {format})")).await?;
    for piece in data.chunks(1 << 20) {
        copy.send(piece).await?;
    }
    ensure!(copy.finish().await? == u64::from(SAMPLES), "samples are missing");
    Ok(f64::from(SAMPLES) / began.elapsed().as_secs_f64())
}

async fn empty(db: &mut PgConnection) -> anyhow::Result<()> {
    sqlx::raw_sql("TRUNCATE samples; CHECKPOINT").execute(db).await?;
    Ok(())
}
