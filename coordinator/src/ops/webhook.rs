//! Posts alerts to the owner's URL.
//!
//! Whoever knows that URL can post to the owner's chat. So the type has no `Debug`, and no error
//! of the HTTP client is passed on, because those quote the URL or its host.

use std::time::Duration;

use regatta_shared::{
    base::{text::Invalid, url::is_loopback},
    schedule::alert::Event,
};
use reqwest::{Client, redirect};
use serde::Serialize;
use url::Url;

use crate::{
    error::Result,
    store::{Delivery, Store},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a post can take, so that two coordinators never post one alert at the same time.
const LEASE: Duration = Duration::from_secs(15);
/// The wait between tries doubles from 1 second up to this.
const MAX_WAIT_SECONDS: u64 = 60;

pub struct Webhook {
    url: Url,
    client: Client,
}

#[derive(Serialize)]
struct Body<'a> {
    text: &'a str,
    id: &'a str,
    created_ms: i64,
    #[serde(flatten)]
    event: &'a Event,
}

impl Webhook {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                Invalid::new("--notify must start with http:// or https:// and a host")
            })?;
        // A redirect would turn the post into a GET, which would count as delivered.
        let mut builder =
            regatta_sources::http::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        if is_loopback(&url) {
            builder = builder.no_proxy();
        }
        Ok(Self { url, client: builder.build()? })
    }

    /// Posts each alert whose turn it is, oldest first.
    pub(crate) async fn deliver(&self, store: &Store) -> Result<()> {
        while let Some(delivery) = store.claim_delivery(LEASE).await? {
            let id = &delivery.alert.id;
            let Err(error) = self.post(&delivery).await else {
                store.mark_delivered(id).await?;
                continue;
            };
            if delivery.tries == 1 {
                tracing::warn!(alert = id, "cannot deliver an alert: {error}; trying again");
            }
            let seconds = 2u64.saturating_pow(delivery.tries - 1).min(MAX_WAIT_SECONDS);
            store.postpone_delivery(id, Duration::from_secs(seconds), &error).await?;
        }
        Ok(())
    }

    async fn post(&self, Delivery { alert, text, .. }: &Delivery) -> Result<(), String> {
        let body = Body { text, id: &alert.id, created_ms: alert.created_ms, event: &alert.event };
        let request = self.client.post(self.url.clone()).header("idempotency-key", &alert.id);
        match request.json(&body).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("the receiver answered {}", response.status())),
            Err(error) if error.is_timeout() => {
                Err(format!("the receiver did not answer in {} s", TIMEOUT.as_secs()))
            }
            Err(error) if error.is_connect() => {
                Err("cannot connect to the receiver; check its name, port and certificate"
                    .to_owned())
            }
            Err(_) => Err("the connection to the receiver broke".to_owned()),
        }
    }
}
