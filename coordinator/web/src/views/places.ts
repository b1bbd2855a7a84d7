// Reads the places of a ranking for its charts.

import type { Place, Ranking } from "../../gen/regatta/v1/result_pb";
import type { Measure } from "../charts/bars";
import { joined, workloadLine } from "../format";

export function measure(entry: Place, metric: string): Measure {
  return {
    value: metric === "cost" ? entry.cost : entry.values[metric],
    interval: entry.intervals[metric],
    isUnranked: entry.rank === undefined,
    ideal: metric === "cache_hit_rate" ? entry.values.ideal_cache_hit_rate : undefined,
  };
}

export function isImported({ places, metric }: Ranking): boolean {
  return places.some(
    (entry) => !/^(client|engine|estimate)/.test(entry.sources[metric] ?? "client"),
  );
}

/** What a saved chart of the ranking says that it is about. */
export function subjectOf({ workload, shape, places, total }: Ranking): string {
  const models = new Set(places.map((entry) => entry.side?.model));
  return joined([
    workloadLine(workload, shape),
    models.size === 1 && [...models][0],
    total > places.length && `${places.length} of ${total} results`,
  ]);
}
