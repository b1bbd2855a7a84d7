-- One schema for PostgreSQL and SQLite. Times ending in _ms are milliseconds since 1970 on the
-- database's clock. Columns marked JSON hold the domain type that the comment names.

-- What coordinators must agree on, such as their certificate authority.
CREATE TABLE settings (
    key TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    name TEXT,
    agent TEXT, -- whose own key it is
    enrolled_by TEXT, -- the token that that agent first came with
    created_ms BIGINT NOT NULL,
    ends_ms BIGINT, -- when it expires, or was revoked
    revoked BIGINT NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX one_key_an_agent ON tokens (agent) WHERE revoked = 0;
CREATE INDEX tokens_by_end ON tokens (ends_ms);

CREATE TABLE agents (
    name TEXT PRIMARY KEY,
    agent TEXT NOT NULL, -- JSON: Agent
    instance TEXT NOT NULL, -- the process
    link TEXT, -- its current connection, or NULL
    seen_ms BIGINT NOT NULL,
    available_ms BIGINT NOT NULL -- when it was last seen and not paused
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    opened_ms BIGINT NOT NULL, -- when it was submitted, or last retried
    wait_ms BIGINT NOT NULL, -- for an agent that is offline or paused
    spec TEXT NOT NULL -- JSON: RunSpec, or null for results that were imported
);
CREATE INDEX runs_by_age ON runs (created_ms, id);

CREATE TABLE jobs (
    run TEXT NOT NULL REFERENCES runs (id),
    number BIGINT NOT NULL,
    agent TEXT NOT NULL,
    preparation BIGINT, -- the task that prepares its model
    status TEXT NOT NULL,
    reason TEXT,
    settled BIGINT NOT NULL DEFAULT 0, -- 1 if it failed as a benchmark, which is never retried
    notice TEXT, -- what its preparation showed will go wrong
    void TEXT, -- why its result is set aside
    job TEXT NOT NULL, -- JSON: Job, or null for a result that was imported
    result TEXT NOT NULL, -- JSON: JobResult, derived from samples; status, reason and void above prevail
    series TEXT, -- this and the next are of `Keys`, once it has figures
    contender TEXT,
    measured_ms BIGINT,
    PRIMARY KEY (run, number)
);
CREATE INDEX open_jobs ON jobs (agent) WHERE status IN ('queued', 'running');
CREATE INDEX jobs_by_series ON jobs (series, measured_ms);
CREATE INDEX jobs_by_contender ON jobs (contender, measured_ms);

-- Each contender's latest result that counts. It follows from `jobs`, and spares rankings a search.
CREATE TABLE standings (
    contender TEXT PRIMARY KEY,
    curve TEXT NOT NULL,
    model TEXT NOT NULL,
    workload TEXT NOT NULL,
    workload_digest TEXT NOT NULL,
    shape TEXT NOT NULL,
    run TEXT NOT NULL,
    job BIGINT NOT NULL,
    measured_ms BIGINT NOT NULL
);
CREATE INDEX standings_by_workload ON standings (workload_digest, measured_ms);
CREATE INDEX standings_by_curve ON standings (curve);

CREATE TABLE imports (
    digest TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    job BIGINT NOT NULL
);

CREATE TABLE tunings (
    run TEXT PRIMARY KEY REFERENCES runs (id), -- the one that screens
    deep_run TEXT,
    outcome TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    tuning TEXT NOT NULL -- JSON: Tuning
);
CREATE INDEX open_tunings ON tunings (run) WHERE outcome = 'running';

-- The latest whose result is not void is the one in force.
CREATE TABLE baselines (
    run TEXT NOT NULL REFERENCES runs (id),
    job BIGINT NOT NULL,
    set_ms BIGINT NOT NULL,
    hardware TEXT NOT NULL,
    model TEXT NOT NULL,
    workload_digest TEXT NOT NULL,
    metric TEXT NOT NULL,
    tuning TEXT,
    PRIMARY KEY (hardware, model, workload_digest, set_ms, run)
);

CREATE TABLE receipts (
    run TEXT NOT NULL REFERENCES runs (id),
    job BIGINT NOT NULL,
    site TEXT NOT NULL,
    sent_ms BIGINT NOT NULL,
    payload TEXT NOT NULL,
    answer TEXT,
    PRIMARY KEY (run, job, site)
);

-- The queue. A task is a round of a job, or else a preparation.
CREATE TABLE tasks (
    run TEXT NOT NULL REFERENCES runs (id),
    number BIGINT NOT NULL, -- its turn in the run
    job BIGINT,
    round BIGINT,
    agent TEXT, -- NULL for a preparation: any agent that needs it may take it
    device TEXT, -- the GPU that a round is pinned to
    title TEXT NOT NULL,
    queued_ms BIGINT NOT NULL,
    state TEXT NOT NULL, -- queued, running, done or dropped
    attempts BIGINT NOT NULL DEFAULT 0,
    losses BIGINT NOT NULL DEFAULT 0, -- attempts that were lost since the run was opened
    output TEXT, -- JSON: RoundReport or Prepared, once done
    PRIMARY KEY (run, number)
);
CREATE INDEX queued_tasks ON tasks (agent, queued_ms, run, number) WHERE state = 'queued';
CREATE INDEX tasks_by_job ON tasks (run, job);
CREATE INDEX jobs_by_agent ON jobs (run, agent);

CREATE TABLE attempts (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    task BIGINT NOT NULL,
    number BIGINT NOT NULL,
    agent TEXT NOT NULL,
    device TEXT NOT NULL, -- empty if the task is not pinned
    state TEXT NOT NULL, -- running, counted, failed, cancelled, lost, or lapsed: silent but may yet count
    started_ms BIGINT NOT NULL,
    deadline_ms BIGINT NOT NULL,
    ended_ms BIGINT,
    progress TEXT, -- JSON: Progress
    log TEXT,
    FOREIGN KEY (run, task) REFERENCES tasks (run, number)
);
CREATE INDEX attempts_by_task ON attempts (run, task);
CREATE UNIQUE INDEX one_attempt_a_device ON attempts (agent, device) WHERE state = 'running';
CREATE INDEX open_attempts ON attempts (agent) WHERE state IN ('running', 'lapsed');
CREATE UNIQUE INDEX one_attempt_counts ON attempts (run, task) WHERE state = 'counted';

-- One row a request; result.proto documents the columns.
CREATE TABLE samples (
    attempt TEXT NOT NULL REFERENCES attempts (id),
    request BIGINT NOT NULL,
    planned_ns BIGINT NOT NULL,
    sent_ns BIGINT,
    first_token_ns BIGINT,
    first_answer_ns BIGINT,
    last_token_ns BIGINT,
    ended_ns BIGINT NOT NULL,
    connect_ns BIGINT,
    read_lag_ns BIGINT,
    engine_prefill_ns BIGINT,
    engine_decode_ns BIGINT,
    prompt_bytes BIGINT NOT NULL,
    prompt_tokens BIGINT,
    input_tokens BIGINT,
    cached_tokens BIGINT,
    output_tokens BIGINT NOT NULL,
    token_source TEXT NOT NULL,
    finish_reason TEXT,
    error_kind TEXT,
    error_message TEXT,
    grade TEXT,
    chunk_gaps_us BYTEA NOT NULL, -- unsigned 32-bit numbers, little-endian
    PRIMARY KEY (attempt, request)
);

-- The bytes are files, named by digest, in the coordinator's artifact folder.
CREATE TABLE artifacts (
    digest TEXT PRIMARY KEY,
    size_bytes BIGINT NOT NULL,
    used_ms BIGINT NOT NULL
);

CREATE TABLE run_artifacts (
    run TEXT NOT NULL REFERENCES runs (id),
    digest TEXT NOT NULL,
    PRIMARY KEY (digest, run)
);

CREATE TABLE conversions (
    key TEXT PRIMARY KEY,
    weights TEXT NOT NULL -- JSON: Weights
);
