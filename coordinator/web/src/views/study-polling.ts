// How the details of a study stay up to date.

import type { StudySummary } from "../../gen/regatta/v1/study_service_pb";
import type { Polling } from "../query";

/** Polls while the study runs. The end of the polling is itself a change, which asks once more. */
export function whileRunning({ outcome }: StudySummary): Polling<unknown> {
  return { pollMs: outcome === "running" ? 3_000 : undefined };
}
