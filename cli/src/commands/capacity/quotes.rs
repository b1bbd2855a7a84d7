//! Draws what it costs to serve a load on each machine, and names the cheapest.

use regatta_shared::{
    base::text::figure,
    study::capacity::{CapacitySearch, Quote},
};

use crate::render::{self, Table, UNKNOWN, maybe, paragraph};

/// Empty if the search was given no load.
pub(super) fn draw(search: &CapacitySearch) -> String {
    let Some(load) = search.load else { return String::new() };
    let load = search.parameters.describe(load);
    let section = |rivals: &[Quote]| {
        let title = paragraph("", &format!("{}: to serve {load}", rivals[0].model));
        format!("\n{title}{}{}", table(rivals), paragraph("cheapest: ", &choice(rivals)))
    };
    search.quotes.chunk_by(|a, b| a.model == b.model).map(section).collect()
}

fn table(rivals: &[Quote]) -> String {
    let mut table = Table::new("<<><>><");
    table.row(["agent", "engine", "machines", "95%", "price/h", "cost/h"]);
    for quote in rivals {
        let range = match (quote.min_machines, quote.max_machines) {
            (Some(min), Some(max)) => format!("{min} to {max}"),
            _ => UNKNOWN.to_owned(),
        };
        table.row([
            render::place(&quote.agent, &quote.device),
            quote.engine_label.clone(),
            quote.machines.map_or(UNKNOWN.to_owned(), |count| count.to_string()),
            range,
            maybe(quote.price_per_hour),
            maybe(quote.cost_per_hour),
            quote.reason.clone().unwrap_or_default(),
        ]);
    }
    table.draw()
}

fn choice(rivals: &[Quote]) -> String {
    let first = &rivals[0];
    let (Some(machines), Some(cost)) = (first.machines, first.cost_per_hour) else {
        if rivals.iter().all(|quote| quote.machines.is_none()) {
            return "unknown, as no machine has a capacity to count on".to_owned();
        }
        return "unknown; give prices with --price or `regatta price set`".to_owned();
    };
    let place = render::place(&first.agent, &first.device);
    let mut choice =
        format!("{machines} x {place} with {}, at {} an hour", first.engine_label, figure(cost));
    if !first.is_certain {
        choice += "; this is not certain, as the capacities are not known closely enough";
    }
    if rivals.iter().any(|quote| quote.cost_per_hour.is_none()) {
        choice += "; rows with no cost are left out";
    }
    choice
}
