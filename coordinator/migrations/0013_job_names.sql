-- Lets filters and views find jobs without parsing their results.

-- Copies of the result's fields. The coordinator fills them as it empties `runs_with_old_keys`.
ALTER TABLE jobs ADD COLUMN model TEXT;
ALTER TABLE jobs ADD COLUMN engine TEXT;
ALTER TABLE jobs ADD COLUMN workload TEXT;
DELETE FROM runs_with_old_keys;
INSERT INTO runs_with_old_keys (run) SELECT id FROM runs;

-- Each index has an expression or a condition, so that no query of the queue can choose it.
CREATE INDEX jobs_by_agent_name ON jobs (LOWER(agent), run);
CREATE INDEX jobs_by_model_name ON jobs (LOWER(model), run);
CREATE INDEX unsuccessful_jobs ON jobs (run, status)
    WHERE status IN ('failed', 'cancelled', 'skipped');
