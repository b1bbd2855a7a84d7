// Labels, units and definitions of metrics. A metric from a later release has no row in the table,
// so it is shown by its key, with no unit.

import type { Interval, JobResult } from "../gen/regatta/v1/result_pb";
import { UNKNOWN, bytes, figure, joined, words } from "./format";
import { METRIC_TABLE } from "./metric-table";

/** A ranking's cost is shown like a metric, but it comes from a price that the user enters. */
const COST = {
  key: "cost",
  label: "Cost",
  unit: "per M tokens",
  better: "lower",
  definition: "The cost of a million output tokens, if the machine always runs at this throughput.",
} as const;

/** The length of a turn's prompts is charted like a metric too. */
const PROMPT_TOKENS = {
  key: "prompt_tokens",
  label: "Prompt length",
  unit: "tokens",
  better: null,
  definition: "The mean number of tokens in a prompt.",
} as const;

const TABLE = [...METRIC_TABLE, COST, PROMPT_TOKENS];
type Row = (typeof TABLE)[number];
export type MetricKey = Row["key"];

const ROWS = new Map<string, Row>(TABLE.map((row) => [row.key, row]));

export const ALL_METRICS = METRIC_TABLE.map((row) => row.key);

export function name(metric: string): string {
  return ROWS.get(metric)?.label ?? words(metric);
}

export function definition(metric: string): string {
  return ROWS.get(metric)?.definition ?? "This metric is from a later release of Regatta.";
}

/** The unit of the values that the API gives, which may be "bytes" or "fraction". */
export function rawUnit(metric: string): string {
  return ROWS.get(metric)?.unit ?? "";
}

/** The unit for an axis. Bytes and fractions have none, because `amount` scales each value. */
export function unit(metric: string): string {
  const symbol = rawUnit(metric);
  return symbol === "bytes" || symbol === "fraction" ? "" : symbol;
}

export function isFraction(metric: string): boolean {
  return rawUnit(metric) === "fraction";
}

export function isLowerBetter(metric: string): boolean {
  return ROWS.get(metric)?.better === "lower";
}

/** Returns "lower is better" or "higher is better", or an empty string if neither is known. */
export function whichIsBetter(metric: string): string {
  const better = ROWS.get(metric)?.better;
  return better ? `${better} is better` : "";
}

/** A value with its unit. */
export function amount(metric: string, value: number | undefined): string {
  if (value === undefined) return UNKNOWN;
  if (rawUnit(metric) === "bytes") return bytes(value);
  if (isFraction(metric)) return `${figure(100 * value)}%`;
  return joined([figure(value), unit(metric)], " ");
}

/** The two ends of an interval, with the unit once. */
export function range(metric: string, { low, high }: Interval): string {
  return `${unit(metric) ? figure(low) : amount(metric, low)} to ${amount(metric, high)}`;
}

/** A metric's name, value and interval on one line. */
export function reading(metric: string, value: number | undefined, interval?: Interval): string {
  return `${name(metric)}: ${amount(metric, value)}${interval ? ` (${range(metric, interval)})` : ""}`;
}

/** Adds the metric in use to a menu that lacks it. */
export function withCurrent(choices: string[], current: string | undefined): string[] {
  return current && !choices.includes(current) ? [...choices, current] : choices;
}

/** A metric's main figure: its value or its median. For an import, the figure that its tool reports first. */
export function headline(result: JobResult, metric: string): number | undefined {
  const measured = result.metrics[metric];
  return result.imported
    ? result.byRound[0]?.values[metric]
    : (measured?.value ?? measured?.distribution?.p50);
}
