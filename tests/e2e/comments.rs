//! `--markdown`, for a pull request's comment.

use crate::{
    harness::assert_has,
    scripted::{ScriptedFleet, WORKLOAD, plan},
};

#[test]
fn a_comment_has_the_verdict_and_keeps_names_in_code() {
    let fleet = ScriptedFleet::start(|round| round.at_tpot(10.0));
    let workload = format!("{WORKLOAD}\nname = '@all | <b> #1'");
    let base = fleet.run_plan(&plan(3, &["server"], &workload));
    fleet.set_script(|round| round.at_tpot(20.0));
    fleet.json("rerun");

    let gate = fleet.user.run(&format!("gate --against {base} --markdown")).exits(3).stdout;
    let compared = fleet.user.run(&format!("compare {base} latest --markdown")).exits(0).stdout;
    assert!(gate.starts_with("### Regatta gate: regressed\n"), "{gate}");
    for comment in [gate, compared] {
        assert_has(&comment, r"`@all \| <b> #1`");
        assert_has(
            &comment,
            "| decode_tok_s | 100 | 50.0 | -50.0% (-50.0% to -50.0%) | **slower**",
        );
        let outside_code: String = comment.split('`').step_by(2).collect();
        assert!(!outside_code.contains(['@', '<']), "{comment}");
    }
    fleet.user.run("gate --markdown --json").complains(2, "cannot be used with");
}
