// Horizontal bars with their 95% intervals.

import type { VNode } from "preact";

import type { Interval } from "../../gen/regatta/v1/result_pb";
import { amount, isFraction } from "../metrics";

export interface Measure {
  value?: number;
  interval?: Interval;
  /** The result did different work from the others, or failed more of its requests. */
  isUnranked?: boolean;
  /** The best value that was possible, which is drawn as an outline. */
  ideal?: number;
}

const HEIGHT = 14;
const MIDDLE = HEIGHT / 2;

/** The end of the axis. An interval may extend the axis by at most 30% of its value. */
export function axisMax(all: Measure[]): number {
  return (
    Math.max(
      0,
      ...all.map(({ value = 0, interval }) => Math.min(interval?.high ?? value, 1.3 * value)),
      ...all.map((measure) => measure.value ?? 0),
    ) || 1
  );
}

export function Bar({ value, interval, isUnranked, ideal, max }: Measure & { max: number }): VNode {
  const share = (part: number) => `${(100 * Math.max(0, Math.min(part, max))) / max}%`;
  const span = (className: string, from: number, to: number) => (
    <line class={className} x1={share(from)} x2={share(to)} y1={MIDDLE} y2={MIDDLE} />
  );
  const cap = (at: number) => (
    <line class="whisker" x1={share(at)} x2={share(at)} y1={3} y2={HEIGHT - 3} />
  );
  return (
    <svg class="track" width="100%" height={HEIGHT} aria-hidden="true">
      <rect class="groove" width="100%" height={HEIGHT} rx={3} />
      {value !== undefined &&
        (isUnranked ? (
          span("hatched", 0, value)
        ) : (
          <rect class="bar" width={share(value)} height={HEIGHT} rx={3} />
        ))}
      {ideal !== undefined && <rect class="ideal" width={share(ideal)} height={HEIGHT} rx={3} />}
      {interval && span("whisker", interval.low, interval.high)}
      {interval && [interval.low, interval.high].filter((end) => end <= max).map(cap)}
    </svg>
  );
}

export function Bars({
  metric,
  rows,
}: {
  metric: string;
  rows: (Measure & { name: string })[];
}): VNode {
  const max = Math.max(axisMax(rows), isFraction(metric) ? 1 : 0);
  return (
    <ul class="bars">
      {rows.map((row) => (
        <li>
          <span>{row.name}</span>
          <span class="figure">
            {amount(metric, row.value)}
            {row.ideal !== undefined && (
              <span class="quiet"> of {amount(metric, row.ideal)} possible</span>
            )}
          </span>
          <Bar {...row} max={max} />
        </li>
      ))}
    </ul>
  );
}
