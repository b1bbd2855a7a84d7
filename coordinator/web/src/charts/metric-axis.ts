// An axis that shows a metric.

import { isFraction, name, unit } from "../metrics";
import { type Measure, axisMax } from "./bars";
import { type Axis, logarithmic } from "./frame";
import type { Mark } from "./series";

/** `side` says which coordinate of the marks holds the metric. */
export function metricAxis(metric: string, marks: Mark[], side: "x" | "y", isLog = false): Axis {
  const label = unit(metric) ? `${name(metric)} (${unit(metric)})` : name(metric);
  const format = isFraction(metric) ? percent : undefined;
  if (isLog) return { ...logarithmic(marks.map((mark) => mark[side])), label, format };
  const measures = marks.map<Measure>((mark) => ({
    value: mark[side],
    interval: mark[`${side}Interval`],
  }));
  const max = 1.06 * axisMax(measures);
  return { domain: [0, isFraction(metric) ? Math.min(max, 1) : max], label, format };
}

function percent(share: number): string {
  return share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
}
