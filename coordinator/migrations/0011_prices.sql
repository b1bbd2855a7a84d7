-- What a machine, each of its GPUs, or an endpoint costs an hour.

CREATE TABLE prices (
    agent TEXT NOT NULL, -- empty for an endpoint's price on any agent
    part TEXT NOT NULL, -- empty for the whole machine, `gpu`, or an endpoint's URL
    per_hour DOUBLE PRECISION NOT NULL,
    set_ms BIGINT NOT NULL,
    PRIMARY KEY (agent, part)
);
