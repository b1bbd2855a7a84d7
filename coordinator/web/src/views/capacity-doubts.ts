// The reasons to doubt a capacity. They are those that `regatta capacity` prints.

import type { CapacityCurve, CapacityParameters } from "../../gen/regatta/v1/capacity_service_pb";
import { counted, present, words } from "../format";
import { limitsOf } from "./capacity-loads";

/** Whether nothing has shown that the machine takes no more. A broken load may be the client's fault. */
export function isLowerBound({ stop, steps }: CapacityCurve): boolean {
  const [lowestMiss] = steps.filter((step) => step.miss).sort((a, b) => a.load - b.load);
  return !stop || stop === "ceiling" || stop === "out_of_prompts" || Boolean(lowestMiss?.isBroken);
}

export function doubts(curve: CapacityCurve, parameters?: CapacityParameters): string[] {
  const { disturbance, interval, capacity, steps, stop } = curve;
  const percentile = parameters?.percentile ?? "";
  const completed = steps.find((step) => step.load === capacity)?.completed;
  // A percentile needs one request beyond it: a p99 needs 100.
  const neededRequests = 100 / (100 - Number(percentile.slice(1)));
  const hasFewRequests = completed !== undefined && completed < neededRequests;
  const lacksInterval = stop !== undefined && capacity !== undefined && !interval;
  return present([
    disturbance
      ? `not to be trusted: a load that decided it was disturbed (${words(disturbance)})`
      : lacksInterval && "there is no interval; measure more rounds",
    hasFewRequests &&
      limitsOf(parameters).length > 0 &&
      `a ${percentile} of only ${counted(completed, "request")} is probably too low`,
  ]);
}
