-- The overview finds a workload's machines and models in this index, without reading any result.
ALTER TABLE standings ADD COLUMN agent TEXT NOT NULL DEFAULT '';
UPDATE standings
SET agent = COALESCE((SELECT agent FROM jobs WHERE run = standings.run AND number = standings.job), '');
CREATE INDEX standings_by_cell ON standings (workload_digest, agent, model, measured_ms);
