// The keys under a chart.

import type { ComponentChildren, VNode } from "preact";

import { type Series, Sign, colourOf } from "./series";

/** A small drawing around the point (0, 0), and what it stands for. */
export function Key({ name, children }: { name: string; children: ComponentChildren }): VNode {
  return (
    <>
      <svg viewBox="-11 -8 22 16" width={22} height={16} aria-hidden="true">
        {children}
      </svg>
      <span>{name}</span>
    </>
  );
}

export function SeriesKey({ series, look }: { series: Series; look: number }): VNode {
  const { name, style, marks } = series;
  const flaw = marks.every((mark) => mark.flaw) ? "doubt" : undefined;
  return (
    <Key name={name}>
      <g class={colourOf(look)}>
        {style !== "marks" && <path class={`line ${style ?? ""}`} d="M-11 0H11" />}
        {(!style || style === "marks") && <Sign look={look} flaw={flaw} />}
      </g>
    </Key>
  );
}
