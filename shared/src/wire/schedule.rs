//! The messages for schedules and alerts.

use regatta_proto::v1;

use super::{Wire, in_field};
use crate::{
    base::text::Invalid,
    compare::regression,
    schedule::{self, alert},
};

records! {
    schedule::Timing => ScheduleTiming { cron, time_zone, every_seconds }
    schedule::Settings => ScheduleSettings { name, timing, if_changed, metrics, margin }
    schedule::Schedule => Schedule { settings, paused, created_ms, next_ms, last_run, last_status }
    schedule::Firing => Firing { time_ms, outcome, run, note, findings }
    alert::Alert => Alert {
        id, created_ms, event, acknowledged_ms, acknowledged_by, resolved_ms, delivered_ms,
        delivery_error
    }
    alert::Event => AlertEvent { kind, summary, schedule, run, agent, regressions, failures, total }
    alert::Failure => AlertFailure { job, agent, engine_label, reason }
    regression::Regression => Regression {
        pattern, job, reference_job, agent, model, engine_label, workload, metric, value,
        reference_value, interval, margin, changes
    }
}
