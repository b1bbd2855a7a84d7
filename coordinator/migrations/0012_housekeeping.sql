-- Tags and notes, retired agents, and runs whose samples were dropped.

CREATE TABLE tags (
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    tag TEXT NOT NULL,
    PRIMARY KEY (run, tag)
);
CREATE UNIQUE INDEX tags_by_name ON tags (LOWER(tag), run);

CREATE TABLE notes (
    run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    note TEXT NOT NULL
);

-- 1 once the agent has been removed. Its row stays, so that a job that is retried still has a time
-- from which to give up waiting for the agent.
ALTER TABLE agents ADD COLUMN retired BIGINT NOT NULL DEFAULT 0;

-- When the retention dropped the run's rows of `samples`.
ALTER TABLE runs ADD COLUMN samples_dropped_ms BIGINT;
CREATE INDEX runs_with_samples ON runs (opened_ms)
    WHERE samples_dropped_ms IS NULL AND spec <> 'null';
