-- Plans that run by the clock.

CREATE TABLE schedules (
    name TEXT PRIMARY KEY,
    settings TEXT NOT NULL, -- JSON: schedule::Settings
    spec TEXT NOT NULL, -- JSON: RunSpec, as it was last resolved
    created_ms BIGINT NOT NULL,
    due_ms BIGINT -- NULL while it is paused; the coordinator that moves it on has fired it
);

-- These artifacts are never evicted.
CREATE TABLE schedule_artifacts (
    digest TEXT NOT NULL,
    schedule TEXT NOT NULL REFERENCES schedules (name) ON DELETE CASCADE,
    PRIMARY KEY (digest, schedule)
);

-- The latest times that each schedule fired, and what came of them.
CREATE TABLE firings (
    schedule TEXT NOT NULL REFERENCES schedules (name) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    run TEXT REFERENCES runs (id) ON DELETE SET NULL,
    note TEXT,
    findings TEXT,
    PRIMARY KEY (schedule, number)
);
CREATE INDEX firings_by_run ON firings (run);

-- `schedule` has no foreign key, so that a schedule which is removed and added again keeps its history.
CREATE TABLE scheduled_runs (
    run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    schedule TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    past_ms BIGINT NOT NULL, -- its results are judged against the runs before this time
    pins TEXT, -- the digest of what its firing resolved; NULL for a confirming run
    suspects TEXT, -- JSON: the keys of the cases that a confirming run is for
    judged BIGINT NOT NULL DEFAULT 0,
    settled BIGINT NOT NULL DEFAULT 0 -- 1 if it succeeded, was judged and left no suspicion open
);
CREATE INDEX scheduled_runs_by_age ON scheduled_runs (schedule, created_ms);
CREATE UNIQUE INDEX one_open_run_a_schedule ON scheduled_runs (schedule) WHERE judged = 0;

-- When an agent's hours next begin, as it last said while they were over.
CREATE TABLE agent_hours (
    agent TEXT PRIMARY KEY,
    resumes_ms BIGINT NOT NULL
);
