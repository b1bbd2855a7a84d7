-- Lets a coordinator keep the parsed results of standings. Each write of a row gives it a revision
-- that no row has had before.
ALTER TABLE standings ADD COLUMN revision TEXT NOT NULL DEFAULT '';
UPDATE standings SET revision = contender;
