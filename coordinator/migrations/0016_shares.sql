-- What the queue needs for a round whose load several agents share. Each of them has an attempt of
-- its own, and those attempts have the same task and number.

-- The agent's position among them, from 0. NULL if the round is not shared.
ALTER TABLE attempts ADD COLUMN share BIGINT;

-- The last barrier that the attempt has reached, and when.
ALTER TABLE attempts ADD COLUMN barrier BIGINT;
ALTER TABLE attempts ADD COLUMN barrier_ms BIGINT;

-- A round gets all of its agents or none, so two rounds never hold one each and wait for the other.
CREATE UNIQUE INDEX one_share_an_agent ON attempts (agent)
    WHERE share IS NOT NULL AND state IN ('offered', 'running', 'delivered');
CREATE INDEX offered_attempts ON attempts (agent) WHERE state = 'offered';

-- The agents of each run that shares its load. A row of `jobs` names only the first.
CREATE TABLE sharing_agents (
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    agent TEXT NOT NULL,
    PRIMARY KEY (run, agent)
);
CREATE INDEX sharing_agents_by_name ON sharing_agents (agent, run);

CREATE VIEW report_shares AS
SELECT
    j.run,
    j.run || '-' || (j.number + 1) AS job,
    part ->> 'agent' AS agent,
    (part ->> 'requests')::bigint AS requests,
    (part ->> 'client_busy')::float8 AS client_busy,
    (part ->> 'start_delay_ms')::float8 AS start_delay_ms,
    (part ->> 'clock_error_ms')::float8 AS clock_error_ms
FROM jobs j, jsonb_array_elements(report_json(j.result) -> 'shares') part;

-- On SQLite

ALTER TABLE attempts ADD COLUMN share BIGINT;
ALTER TABLE attempts ADD COLUMN barrier BIGINT;
ALTER TABLE attempts ADD COLUMN barrier_ms BIGINT;
CREATE UNIQUE INDEX one_share_an_agent ON attempts (agent)
    WHERE share IS NOT NULL AND state IN ('offered', 'running', 'delivered');
CREATE INDEX offered_attempts ON attempts (agent) WHERE state = 'offered';
CREATE TABLE sharing_agents (
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    agent TEXT NOT NULL,
    PRIMARY KEY (run, agent)
);
CREATE INDEX sharing_agents_by_name ON sharing_agents (agent, run);

CREATE VIEW report_shares AS
SELECT
    j.run,
    j.run || '-' || (j.number + 1) AS job,
    json_extract(part.value, '$.agent') AS agent,
    json_extract(part.value, '$.requests') AS requests,
    json_extract(part.value, '$.client_busy') AS client_busy,
    json_extract(part.value, '$.start_delay_ms') AS start_delay_ms,
    json_extract(part.value, '$.clock_error_ms') AS clock_error_ms
FROM jobs j
JOIN json_each(j.result, '$.shares') part;
