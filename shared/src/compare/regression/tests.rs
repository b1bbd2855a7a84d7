//! Seeded simulations of nightly runs, with the real judge.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng as _, SeedableRng as _},
};

use super::*;
use crate::{
    compare::judge_whole,
    fixtures::{assert_near, decoding},
};

/// The coordinator reads this many earlier results.
const MAX_PAST: usize = 200;

/// The standard deviations of a simulated machine's speed.
#[derive(Clone, Copy)]
struct Noise {
    /// Shared by all the rounds of a night, so measuring again repeats it.
    night: f64,
    round: f64,
}

const USUAL: Noise = Noise { night: 0.02, round: 0.02 };

/// One machine's series. It takes the same steps as the coordinator does for a schedule.
struct Machine {
    random: ChaCha8Rng,
    noise: Noise,
    rounds: u32,
    template: JobResult,
    results: Vec<JobResult>,
    level_start: usize,
}

impl Machine {
    fn new(seed: u64, noise: Noise) -> Self {
        let template = decoding("run-1", &[100.0], |_| ());
        let random = ChaCha8Rng::seed_from_u64(seed);
        Self { random, noise, rounds: 3, template, results: Vec::new(), level_start: 0 }
    }

    /// Returns each alert with its night. `speed` gives the true speed on a night.
    fn alerts(mut self, nights: usize, speed: impl Fn(usize) -> f64) -> Vec<(usize, Regression)> {
        (0..nights).filter_map(|night| Some((night, self.run_night(speed(night))?))).collect()
    }

    fn run_night(&mut self, true_speed: f64) -> Option<Regression> {
        let speed = true_speed * (self.noise.night * self.normal()).exp();
        let result = self.measure(speed, self.rounds);
        let is_suspect =
            self.ask(&result).iter().any(|(question, answer)| question.raises_suspicion(answer));
        let confirmation = is_suspect.then(|| self.measure(speed, 5)).and_then(|again| {
            let answers = self.ask(&again);
            let found =
                answers.iter().find_map(|(question, answer)| question.regression(answer))?;
            Some((again, found))
        });
        self.results.push(result);
        let (again, regression) = confirmation?;
        self.level_start = self.results.len();
        self.results.push(again);
        Some(regression)
    }

    fn ask(&self, result: &JobResult) -> Vec<(Question, Comparison)> {
        let first = self.results.len().saturating_sub(MAX_PAST);
        let level_start = self.level_start.saturating_sub(first);
        let past = Past { results: &self.results[first..], level_start };
        let questions = past.questions(result, Options::new(None, Some(0.02)).unwrap());
        let answer = |question: Question| {
            let answer = judge_whole(&question.reference, &question.candidate, question.options);
            (question, answer)
        };
        questions.into_iter().map(answer).collect()
    }

    fn measure(&mut self, speed: f64, rounds: u32) -> JobResult {
        let mut by_round = Vec::new();
        for round in 1..=rounds {
            let value = speed * (self.noise.round * self.normal()).exp();
            by_round.push(RoundFigures { round, values: [(Metric::Decode, value)].into() });
        }
        let run = format!("{:x}", self.random.next_u64());
        JobResult { job: format!("{run}-1"), run, by_round, ..self.template.clone() }
    }

    /// A standard normal value, by the method of Box and Muller.
    fn normal(&mut self) -> f64 {
        let mut uniform = || (f64::from(self.random.next_u32()) + 0.5) / 2f64.powi(32);
        (-2.0 * uniform().ln()).sqrt() * (std::f64::consts::TAU * uniform()).cos()
    }
}

/// The alerts of each of 20 machines.
fn lab(noise: Noise, nights: usize, speed: fn(usize) -> f64) -> Vec<Vec<(usize, Regression)>> {
    (0..20).map(|seed| Machine::new(seed, noise).alerts(nights, speed)).collect()
}

fn assert_quiet_year(noise: Noise) {
    let alerts = lab(noise, 365, |_| 100.0).concat();
    println!("false alerts in a year on 20 machines: {}", alerts.len());
    assert!(alerts.len() <= 2, "{alerts:#?}");
}

/// Asserts that each machine raised one alert, and returns the nights in order.
#[track_caller]
fn nights_of_only_alerts(lab: &[Vec<(usize, Regression)>]) -> Vec<usize> {
    assert!(lab.iter().all(|alerts| alerts.len() == 1), "{lab:#?}");
    let mut nights: Vec<_> = lab.iter().map(|alerts| alerts[0].0).collect();
    nights.sort_unstable();
    println!("found on nights {nights:?}");
    nights
}

#[test]
fn a_year_on_20_steady_machines_gives_at_most_two_false_alerts() {
    assert_quiet_year(USUAL);
}

#[test]
fn a_year_stays_quiet_if_the_rounds_show_none_of_the_noise() {
    assert_quiet_year(Noise { night: 0.02, round: 0.001 });
}

#[test]
fn a_step_of_20_percent_is_reported_once_and_at_once() {
    let lab = lab(USUAL, 60, |night| if night < 30 { 100.0 } else { 80.0 });
    assert_eq!(nights_of_only_alerts(&lab), [30; 20]);
    for (_, regression) in lab.concat() {
        assert_eq!(regression.pattern, Pattern::Step);
        assert!((0.73..0.87).contains(&(regression.value / regression.reference_value)));
    }
}

#[test]
fn a_step_of_10_percent_is_reported_once_within_a_week() {
    let lab = lab(USUAL, 60, |night| if night < 30 { 100.0 } else { 90.0 });
    assert!(nights_of_only_alerts(&lab).iter().all(|night| (30..37).contains(night)));
}

#[test]
fn drift_of_a_fifth_of_a_percent_a_night_is_found_before_it_reaches_11_percent() {
    let lab = lab(USUAL, 85, |night| 100.0 * 0.998f64.powi(night.saturating_sub(30) as i32));
    let mut nights: Vec<_> = lab.iter().map(|alerts| alerts.first().unwrap().0).collect();
    nights.sort_unstable();
    println!("found on nights {nights:?}");
    assert!(nights[0] > 30);
    let drifts = lab.iter().filter(|alerts| alerts[0].1.pattern == Pattern::Drift);
    assert!(drifts.count() >= 16);
}

#[test]
fn a_gain_raises_no_alert_and_losing_it_again_does() {
    let lab = lab(USUAL, 50, |night| if (20..35).contains(&night) { 130.0 } else { 100.0 });
    assert_eq!(nights_of_only_alerts(&lab), [35; 20]);
}

#[test]
fn a_quiet_machine_shows_a_small_step_and_needs_only_one_round_a_night() {
    let machine = Machine { rounds: 1, ..Machine::new(0, Noise { night: 0.002, round: 0.002 }) };
    let alerts = machine.alerts(70, |night| if night < 60 { 100.0 } else { 96.0 });
    assert_eq!(nights_of_only_alerts(&[alerts]), [60]);
}

#[test]
fn results_that_are_void_or_did_other_work_are_no_reference() {
    let mut results = ["a", "b"].map(|run| decoding(run, &[200.0, 200.0], |_| ()));
    let tonight = decoding("c", &[100.0, 100.0], |_| ());
    let count = |results: &[JobResult]| {
        let options = Options::new(None, None).unwrap();
        Past { results, level_start: 0 }.questions(&tonight, options).len()
    };
    assert_eq!(count(&results), 1);
    results[0].void = Some("the fan had failed".into());
    results[1].tokens.output = Some(2);
    assert_eq!(count(&results), 0);
}

#[test]
fn a_result_that_lost_requests_gets_the_margin_of_two_single_nights() {
    let results = vec![decoding("a", &[100.0, 100.0], |_| ()); 7];
    let margin = |cut_off| {
        let mut tonight = decoding("b", &[100.0, 100.0], |_| ());
        tonight.requests.cut_off = cut_off;
        let past = Past { results: &results, level_start: 0 };
        past.questions(&tonight, Options::new(None, None).unwrap())[0].options.margin().ln_1p()
    };
    assert_near(Some(margin(1) / margin(0)), (2.0f64 / (1.0 + 1.0 / 7.0)).sqrt(), 1e-9);
}
