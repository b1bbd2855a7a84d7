// Places the labels of a chart's points so that none covers a point or another label.

import { CHARACTER_WIDTH } from "./frame";

/** A rectangle, by its centre. */
export interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
}

const LABEL_HEIGHT = 15;
const MARK_SIZE = 12;
/** Where a label may go, in order of preference: above its point, then beside it, then below. */
const DIRECTIONS = [
  [0, -1],
  [1, 0],
  [-1, 0],
  [0, 1],
  [1, -1],
  [-1, -1],
  [1, 1],
  [-1, 1],
] as const;

/** A label for which `area` has no room is left out. Its point still shows it in the readout. */
export function placeLabels(
  points: { x: number; y: number; label?: string; hasWhisker: boolean }[],
  area: Box,
): (Box & { label: string })[] {
  const marks = points.map(({ x, y }) => ({ x, y, width: MARK_SIZE, height: MARK_SIZE }));
  const labels: (Box & { label: string })[] = [];
  for (const { x, y, label, hasWhisker } of points) {
    if (!label) continue;
    const width = CHARACTER_WIDTH * label.length + 2;
    // A vertical whisker would strike through a label above or below its point.
    const directions = DIRECTIONS.filter(([across]) => across !== 0 || !hasWhisker);
    const free = directions
      .map(([across, down]) => ({
        x: x + across * ((width + MARK_SIZE) / 2 + 1),
        y: y + down * ((LABEL_HEIGHT + MARK_SIZE) / 2 + 1),
        width,
        height: LABEL_HEIGHT,
      }))
      .find((box) => isInside(box, area) && !overlapsAny(box, marks) && !overlapsAny(box, labels));
    if (free) labels.push({ ...free, label });
  }
  return labels;
}

function overlapsAny(box: Box, others: Box[]): boolean {
  return others.some(
    (other) =>
      2 * Math.abs(box.x - other.x) < box.width + other.width &&
      2 * Math.abs(box.y - other.y) < box.height + other.height,
  );
}

function isInside(box: Box, area: Box): boolean {
  return (
    2 * Math.abs(box.x - area.x) <= area.width - box.width &&
    2 * Math.abs(box.y - area.y) <= area.height - box.height
  );
}
