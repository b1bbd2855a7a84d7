// A chart of points and lines that can be read with a pointer or with the arrow keys.

import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";

import { type Axis, Axes, type Layout, ends, useLayout } from "./frame";
import { placeLabels } from "./labels";
import { Key, SeriesKey } from "./legend";
import { type Flaw, type Mark, type Series, Sign, colourOf } from "./series";
import { whiskers } from "./whiskers";

/** A pointer this many pixels from a mark selects it. */
const REACH = 40;
/** With this many series, the legend's keys become buttons that hide them. */
const MANY_SERIES = 3;
/** How each arrow key moves: along a series, and from one series to the next. */
const MOVES: Record<string, [along: number, across: number]> = {
  ArrowRight: [1, 0],
  ArrowLeft: [-1, 0],
  ArrowDown: [0, 1],
  ArrowUp: [0, -1],
};

interface Props {
  /** The chart's description for screen readers. */
  description: string;
  height: number;
  series: Series[];
  /** Returns the axes for the marks that are not hidden. */
  axes: (marks: Mark[]) => [x: Axis, y: Axis];
  /** What a flaw means in this chart, for the legend. */
  flaws?: Partial<Record<Flaw, string>>;
  /** Draws behind the marks that are not hidden. */
  behind?: (layout: Layout, marks: Mark[]) => ComponentChildren;
  /** More items for the legend. */
  children?: ComponentChildren;
}

/** A series' position among those that are drawn, and a mark's position in it. */
type Cursor = [series: number, mark: number];

export function Plot({ description, height, series, axes, flaws, behind, children }: Props): VNode {
  const [hidden, setHidden] = useState<string[]>([]);
  const [cursor, setCursor] = useState<Cursor>();
  const [pointedName, setPointedName] = useState<string>();
  const all = series
    .map((each, index) => ({ ...each, look: each.look ?? index }))
    .filter((each) => each.marks.length);
  const hasButtons = all.length >= MANY_SERIES;
  const drawn = all.filter((each) => !hasButtons || !hidden.includes(each.name));
  const marks = drawn.flatMap((each) => each.marks);
  const [box, layout] = useLayout(height, ...axes(marks));
  const currentSeries = cursor && drawn[cursor[0]];
  const current = cursor && currentSeries?.marks[cursor[1]];
  const stressed = hasButtons ? (currentSeries?.name ?? pointedName) : undefined;
  const isFaded = (name: string) =>
    name !== stressed && drawn.some((each) => each.name === stressed);

  const point = (event: MouseEvent) => {
    const { x = 0, y = 0 } = box.current?.getBoundingClientRect() ?? {};
    setCursor(nearest(drawn, layout, event.clientX - x, event.clientY - y));
  };
  const open = () => {
    if (current?.href) location.hash = current.href;
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = MOVES[event.key];
    if (move) {
      event.preventDefault();
      setCursor(cursor ? moved(drawn, cursor, move) : [0, 0]);
    }
    if (event.key === "Enter") open();
    if (event.key === "Escape") setCursor(undefined);
  };
  const toggle = (name: string) =>
    setHidden(hidden.includes(name) ? hidden.filter((other) => other !== name) : [...hidden, name]);
  return (
    <div class="plot">
      <div
        ref={box}
        class={current?.href ? "chart linked" : "chart"}
        role="application"
        aria-label={`${description}. The arrow keys read its points.`}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onBlur={() => setCursor(undefined)}
        onMouseMove={point}
        onMouseLeave={() => setCursor(undefined)}
        // A finger cannot hover, so its tap only shows the readout.
        onPointerUp={(event) => {
          if (event.pointerType === "mouse" && event.button === 0) open();
        }}
      >
        <svg role="img" aria-label={description} width={layout.width} height={height}>
          <Axes layout={layout} />
          {behind?.(layout, marks)}
          {drawn.map((each) => (
            <g class={`${colourOf(each.look)} ${isFaded(each.name) ? "faded" : ""}`}>
              <Trace series={each} look={each.look} layout={layout} />
            </g>
          ))}
          <Labels series={drawn.filter((each) => !isFaded(each.name))} layout={layout} />
          {current && (
            <circle class="halo unsaved" cx={layout.x(current.x)} cy={layout.y(current.y)} r={9} />
          )}
        </svg>
        <div class="unsaved" aria-live="polite">
          {currentSeries && current && (
            <Readout name={currentSeries.name} mark={current} layout={layout} />
          )}
        </div>
      </div>
      <ul class="legend">
        {all.map((each) => (
          <li class={drawn.includes(each) ? undefined : "unsaved"}>
            {hasButtons ? (
              <button
                type="button"
                aria-pressed={drawn.includes(each)}
                onClick={() => toggle(each.name)}
                onMouseEnter={() => setPointedName(each.name)}
                onMouseLeave={() => setPointedName(undefined)}
              >
                <SeriesKey series={each} look={each.look} />
              </button>
            ) : (
              <SeriesKey series={each} look={each.look} />
            )}
          </li>
        ))}
        {children}
        {(["failed", "doubt"] as const)
          .filter((flaw) => flaws?.[flaw] && marks.some((mark) => mark.flaw === flaw))
          .map((flaw) => (
            <li class="quiet">
              <Key name={flaws?.[flaw] ?? ""}>
                <Sign look={0} flaw={flaw} />
              </Key>
            </li>
          ))}
      </ul>
    </div>
  );
}

function Trace({ series, look, layout }: { series: Series; look: number; layout: Layout }): VNode {
  const { marks, style } = series;
  const { x, y } = layout;
  const hasSigns = !style || style === "marks" || marks.length === 1;
  return (
    <>
      {style !== "marks" && (
        <polyline
          class={`line ${style ?? ""}`}
          points={marks.map((mark) => `${x(mark.x)},${y(mark.y)}`).join(" ")}
        />
      )}
      {marks.map(
        (mark) =>
          (mark.xInterval ?? mark.yInterval) && (
            <path class="interval" d={whiskers(mark, layout)} />
          ),
      )}
      {marks
        .filter((mark) => hasSigns || mark.flaw)
        .map((mark) => (
          <g class="mark" transform={`translate(${x(mark.x)} ${y(mark.y)})`}>
            <Sign look={look} flaw={mark.flaw} />
          </g>
        ))}
    </>
  );
}

function Labels({ series, layout }: { series: Series[]; layout: Layout }): VNode {
  const { x, y, width } = layout;
  const [left] = ends(x);
  const [bottom, top] = ends(y);
  // A label may stand in the margins above and to the right, which hold no text.
  const ceiling = top - 12;
  const area = {
    x: (left + width) / 2,
    y: (ceiling + bottom) / 2,
    width: width - left,
    height: bottom - ceiling,
  };
  const marks = series.flatMap((each) => each.marks);
  const points = marks.map((mark) => ({
    x: x(mark.x),
    y: y(mark.y),
    label: mark.label,
    hasWhisker: mark.yInterval !== undefined,
  }));
  return (
    <>
      {placeLabels(points, area).map((box) => (
        <text class="point-label" x={box.x} y={box.y + 4} text-anchor="middle">
          {box.label}
        </text>
      ))}
    </>
  );
}

/** The readout stands in the half of the chart that its mark is not in. */
function Readout({ name, mark, layout }: { name: string; mark: Mark; layout: Layout }): VNode {
  const x = layout.x(mark.x);
  const y = layout.y(mark.y);
  const style = {
    ...(x < layout.width / 2 ? { left: `${x + 14}px` } : { right: `${layout.width - x + 14}px` }),
    ...(y < layout.height / 2 ? { top: `${y}px` } : { bottom: `${layout.height - y}px` }),
  };
  return (
    <div class="readout" style={style}>
      <strong>{name}</strong>
      {mark.details.map((line) => (
        <div>{line}</div>
      ))}
    </div>
  );
}

/** A labelled line across a plot, such as a limit. */
export function Guide({ layout, at, label }: { layout: Layout; at: number; label: string }): VNode {
  const [left, right] = ends(layout.x);
  const y = layout.y(at);
  return (
    <>
      <line class="change" x1={left} x2={right} y1={y} y2={y} />
      <text x={left + 4} y={y - 5}>
        {label}
      </text>
    </>
  );
}

function nearest(series: Series[], layout: Layout, x: number, y: number): Cursor | undefined {
  let best: Cursor | undefined;
  let least = REACH;
  for (const [index, { marks }] of series.entries()) {
    for (const [position, mark] of marks.entries()) {
      const distance = Math.hypot(layout.x(mark.x) - x, layout.y(mark.y) - y);
      if (distance < least) {
        least = distance;
        best = [index, position];
      }
    }
  }
  return best;
}

function moved(series: Series[], [index, position]: Cursor, move: [number, number]): Cursor {
  const within = (value: number, count: number) => Math.max(0, Math.min(value, count - 1));
  const next = within(index + move[1], series.length);
  return [next, within(position + move[0], series[next]?.marks.length ?? 0)];
}
