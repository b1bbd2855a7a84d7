// The path that draws a mark's 95% intervals.

import type { Interval } from "../../gen/regatta/v1/result_pb";
import type { Layout, Scale } from "./frame";
import type { Mark } from "./series";

const CAP = 8;

/** An interval that goes beyond the axis has no cap at that end, so it does not seem to end there. */
export function whiskers({ xInterval, yInterval, ...mark }: Mark, { x, y }: Layout): string {
  const capsOf = ({ low, high }: Interval, scale: Scale) => {
    const domain = scale.domain();
    const isInside = (end: number) => end >= Math.min(...domain) && end <= Math.max(...domain);
    return [low, high].filter(isInside).map((end) => scale(end));
  };
  const across = xInterval && [
    `M${x(xInterval.low)} ${y(mark.y)}H${x(xInterval.high)}`,
    ...capsOf(xInterval, x).map((at) => `M${at} ${y(mark.y) - CAP / 2}v${CAP}`),
  ];
  const up = yInterval && [
    `M${x(mark.x)} ${y(yInterval.low)}V${y(yInterval.high)}`,
    ...capsOf(yInterval, y).map((at) => `M${x(mark.x) - CAP / 2} ${at}h${CAP}`),
  ];
  return [across, up].flat().join("");
}
