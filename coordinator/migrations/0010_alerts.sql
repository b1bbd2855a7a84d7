-- Alerts. They name runs, schedules and agents only as text, and so outlive them.

CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL, -- the schedule or the agent
    cause TEXT NOT NULL, -- tells apart the alerts of one kind and subject
    created_ms BIGINT NOT NULL,
    event TEXT NOT NULL, -- JSON: alert::Event
    chat_text TEXT NOT NULL,
    acknowledged_ms BIGINT,
    acknowledged_by TEXT,
    resolved_ms BIGINT,
    send_ms BIGINT, -- when a coordinator may next try to deliver it; NULL if none needs to
    tries BIGINT NOT NULL DEFAULT 0,
    delivered_ms BIGINT,
    delivery_error TEXT
);
CREATE INDEX alerts_by_age ON alerts (created_ms, id);
CREATE INDEX alerts_to_send ON alerts (created_ms) WHERE send_ms IS NOT NULL;
CREATE UNIQUE INDEX one_alert_a_cause ON alerts (kind, subject, cause) WHERE resolved_ms IS NULL;

-- The last regression of each case. Later results are judged only against those from then on.
CREATE TABLE last_regressions (
    schedule TEXT NOT NULL,
    case_key TEXT NOT NULL,
    confirmed_ms BIGINT NOT NULL, -- when the run that confirmed it was created
    PRIMARY KEY (schedule, case_key)
);
