// The card around a chart, with the buttons that save it.

import { type ComponentChildren, type VNode, createContext } from "preact";
import { useContext, useRef, useState } from "preact/hooks";

import type { CsvRows } from "./csv";
import { CsvButton } from "./csv-button";
import { download, titleAround } from "./download";
import { pictureOf, png } from "./picture";

/** What the charts below are about. A page says it once, but each saved chart must say it too. */
export const Subject = createContext("");

interface Props {
  title: ComponentChildren;
  note?: ComponentChildren;
  /** The figures of a chart that has no table. */
  rows?: () => CsvRows;
  children: ComponentChildren;
}

export function ChartCard({ title, note, rows, children }: Props): VNode {
  const subject = useContext(Subject);
  const card = useRef<HTMLElement>(null);
  const [failure, setFailure] = useState<string>();
  const save = async (format: "svg" | "png") => {
    if (!card.current) return;
    const name = titleAround(card.current);
    const picture = pictureOf(card.current, name);
    const file =
      format === "png" ? await png(picture) : new Blob([picture.svg], { type: "image/svg+xml" });
    download(name, format, file);
  };
  const button = (format: "svg" | "png") => (
    <button
      type="button"
      class="save"
      aria-label={`Save as ${format.toUpperCase()}`}
      onClick={() => {
        setFailure(undefined);
        save(format).catch((reason: unknown) => setFailure(String(reason)));
      }}
    >
      {format.toUpperCase()}
    </button>
  );
  return (
    <section class="card chart-card" ref={card}>
      <header>
        <h2>{title}</h2>
        {note && <span class="quiet">{note}</span>}
      </header>
      <p class="subject quiet small">{subject}</p>
      {children}
      <div class="saves unsaved">
        {failure && <span role="alert">The chart was not saved: {failure}</span>}
        {button("svg")}
        {button("png")}
        {rows && <CsvButton rows={rows} />}
      </div>
    </section>
  );
}
