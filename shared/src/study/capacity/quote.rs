//! How many machines of each kind a load needs, what they cost, and which are the cheapest.

use serde::{Deserialize, Serialize};

use super::{
    curve::{Curve, Stop},
    parameters::Parameters,
};
use crate::fleet::devices::Devices;

/// Division may leave a whole number slightly too large, which must not cost another machine.
const ROUNDING_ERROR: f64 = 1e-9;

/// `CapacityQuote` in `capacity_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub agent: String,
    pub device: Devices,
    pub model: String,
    pub engine_label: String,
    pub machines: Option<u32>,
    pub min_machines: Option<u32>,
    pub max_machines: Option<u32>,
    pub price_per_hour: Option<f64>,
    pub cost_per_hour: Option<f64>,
    pub is_cheapest: bool,
    pub is_certain: bool,
    pub reason: Option<String>,
}

impl Quote {
    /// A quote for each curve. Different models do different work, so each model has its own
    /// cheapest quote, which comes first among that model's.
    pub(super) fn for_each(parameters: &Parameters, curves: &[Curve], load: f64) -> Vec<Self> {
        let mut quotes =
            Vec::from_iter(curves.iter().map(|curve| Self::new(parameters, curve, load)));
        // A search has the curves of one model next to each other.
        for rivals in quotes.chunk_by_mut(|a, b| a.model == b.model) {
            let cost = |quote: &Self| quote.cost_per_hour.unwrap_or(f64::INFINITY);
            rivals.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
            if let [first, others @ ..] = rivals
                && first.cost_per_hour.is_some()
            {
                first.is_cheapest = true;
                first.is_certain = first.certainly_beats(others);
            }
        }
        quotes
    }

    fn new(parameters: &Parameters, curve: &Curve, load: f64) -> Self {
        let mut quote = Self {
            agent: curve.agent.clone(),
            device: curve.device.clone(),
            model: curve.model.clone(),
            engine_label: curve.engine_label.clone(),
            price_per_hour: curve.price_per_hour,
            ..Self::default()
        };
        let capacity = match sustained_load(parameters, curve) {
            Ok(capacity) => capacity,
            Err(reason) => {
                // Unless it missed the limits, one such machine may be enough.
                let min_machines = (curve.stop != Some(Stop::Limit)).then_some(1);
                return Self { min_machines, reason: Some(reason.to_owned()), ..quote };
            }
        };
        let machines = |each: f64| ((load / each - ROUNDING_ERROR).ceil() as u32).max(1);
        let low = curve.interval.map(|interval| interval.low).filter(|low| *low > 0.0);
        let high = curve.interval.and_then(|interval| interval.high);
        quote.machines = Some(machines(capacity));
        quote.min_machines = Some(high.map_or(1, machines));
        quote.max_machines = low.map(machines);
        quote.cost_per_hour = quote.cost_of(quote.machines);
        quote.reason = quote.price_per_hour.is_none().then(|| "it has no price".to_owned());
        quote
    }

    /// Whether this costs no more than any other, wherever in their intervals the capacities lie.
    fn certainly_beats(&self, others: &[Self]) -> bool {
        let mut best_cases = others.iter().filter_map(|other| other.cost_of(other.min_machines));
        let worst_case = self.cost_of(self.max_machines);
        worst_case.is_some_and(|worst_case| best_cases.all(|best_case| worst_case <= best_case))
    }

    fn cost_of(&self, machines: Option<u32>) -> Option<f64> {
        Some(f64::from(machines?) * self.price_per_hour?)
    }
}

/// The load that one machine can be given for good, or why that is not known.
fn sustained_load(parameters: &Parameters, curve: &Curve) -> Result<f64, &'static str> {
    match (curve.stop, curve.capacity) {
        (None, _) => Err("its search did not end"),
        (_, None) => Err("no load passed"),
        // Throughput still grows a little when arrivals pass what the machine can serve.
        (Some(Stop::Saturated), _) if parameters.is_open_loop() => {
            Err("its queue may have been growing at that load; search with a tighter limit")
        }
        (_, Some(capacity)) => Ok(capacity),
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{interval::LoadInterval, parameters::Goal},
        *,
    };
    use crate::fixtures;

    /// A curve whose capacity is the middle of `loads`, and whose interval is their ends.
    fn curve(agent: &str, loads: [f64; 3], price_per_hour: Option<f64>) -> Curve {
        Curve {
            agent: agent.into(),
            capacity: Some(loads[1]),
            interval: Some(LoadInterval { low: loads[0], high: Some(loads[2]) }),
            stop: Some(Stop::Limit),
            price_per_hour,
            ..Curve::default()
        }
    }

    fn quotes(curves: &[Curve], load: f64) -> Vec<Quote> {
        let parameters = Parameters::new(&[fixtures::workload()], Goal::default()).unwrap();
        Quote::for_each(&parameters, curves, load)
    }

    #[test]
    fn the_cheapest_machine_depends_on_the_load_because_machines_are_whole() {
        let curves = [
            curve("big", [60.0, 64.0, 70.0], Some(4.0)),
            curve("small", [7.0, 8.0, 9.0], Some(1.0)),
        ];
        for (load, agent, machines, cost, is_certain) in [
            (14.0, "small", 2, 2.0, true),
            (30.0, "big", 1, 4.0, true),
            (62.0, "big", 1, 4.0, false),
            (600.0, "big", 10, 40.0, true),
        ] {
            let [first, second] = quotes(&curves, load).try_into().unwrap();
            assert!(first.is_cheapest && !second.is_cheapest);
            assert_eq!((&*first.agent, first.machines), (agent, Some(machines)), "{load}");
            assert_eq!((first.cost_per_hour, first.is_certain), (Some(cost), is_certain), "{load}");
        }
    }

    #[test]
    fn a_cheap_rival_whose_search_did_not_end_leaves_the_choice_uncertain() {
        let unfinished = Curve { stop: None, ..curve("away", [8.0; 3], Some(0.1)) };
        let first = quotes(&[unfinished, curve("measured", [8.0; 3], Some(1.0))], 8.0).remove(0);
        assert_eq!((&*first.agent, first.is_cheapest, first.is_certain), ("measured", true, false));
    }

    #[test]
    fn only_priced_machines_with_a_capacity_and_the_same_model_compete() {
        let curves = [
            curve("unpriced", [8.0; 3], None),
            Curve { capacity: None, ..curve("failing", [8.0; 3], Some(0.1)) },
            Curve { interval: None, ..curve("disturbed", [8.0; 3], Some(2.0)) },
            Curve { model: "other".into(), ..curve("other", [8.0; 3], Some(1.0)) },
        ];
        let quotes = quotes(&curves, 8.0);
        let cheapest = quotes.iter().filter(|quote| quote.is_cheapest);
        let cheapest = Vec::from_iter(cheapest.map(|quote| (&*quote.agent, quote.is_certain)));
        assert_eq!(cheapest, [("disturbed", false), ("other", true)]);
    }
}
