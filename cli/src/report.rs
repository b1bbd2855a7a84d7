//! Exports one run as a self-contained HTML page: the dashboard's own code, with the answers to
//! the dashboard's calls embedded.

use base64::prelude::*;
use prost::Message;
use regatta_coordinator::web::{SCRIPT, STYLE};
use regatta_proto::v1;
use regatta_shared::{base::digest::Digest, wire::Wire as _};
use serde_json::json;

use crate::session::{Run, Session};

/// Each timeline adds tens of kilobytes to the page.
const MAX_TIMELINES: usize = 50;

pub(crate) async fn html(
    session: &Session,
    run: Run,
    compared: v1::CompareRunsResponse,
    sweeps: v1::GetSweepsResponse,
) -> anyhow::Result<String> {
    let mut rounds = serde_json::Map::new();
    let measured = run.results.iter().filter(|result| result.imported.is_none());
    for result in measured.take(MAX_TIMELINES) {
        if let Some(first) = result.by_round.first() {
            let request = v1::GetRoundRequest { job: result.job.clone(), round: first.round };
            let round = session.call(session.results().get_round(request)).await?;
            rounds.insert(result.job.clone(), encoded(&round).into());
        }
    }
    let run = v1::GetRunResponse {
        summary: run.summary.into_wire(),
        results: run.results.into_wire(),
        plan: run.plan,
        ..Default::default()
    };
    // The data holds only ids and base64, so no user's text can close the script element.
    let data = json!({
        "run": encoded(&run),
        "compared": encoded(&compared),
        "sweeps": encoded(&sweeps),
        "rounds": rounds,
    });
    let data = data.to_string().replace('<', "\\u003c");
    let hash =
        |text: &str| hex::decode(Digest::of(text).hex()).map(|bytes| BASE64_STANDARD.encode(bytes));
    let script_hash = hash(SCRIPT)?;
    let style_hash = hash(STYLE)?;
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; base-uri 'none'; form-action 'none'">
<title>Regatta report</title>
<style>{STYLE}</style>
<body>
<noscript>This report draws itself with JavaScript.</noscript>
<script type="application/json" id="report">{data}</script>
<script type="module">{SCRIPT}</script>
</html>
"#
    ))
}

fn encoded(message: &impl Message) -> String {
    BASE64_STANDARD.encode(message.encode_to_vec())
}
