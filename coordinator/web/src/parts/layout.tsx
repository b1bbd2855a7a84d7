// Layout components: headings, cards, tables, menus and the pager.

import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId } from "preact/hooks";

import { CsvButton } from "../charts/csv-button";
import { type Params, href } from "../route";

type Children = ComponentChildren;

export function Heading({
  title,
  note,
  children,
}: {
  title: string;
  note?: Children;
  children?: Children;
}): VNode {
  useEffect(() => {
    document.title = `${title} · Regatta`;
  }, [title]);
  return (
    <div class="heading">
      <div>
        <h1>{title}</h1>
        {note && <p class="quiet">{note}</p>}
      </div>
      {children && <div class="actions">{children}</div>}
    </div>
  );
}

export function Card({
  title,
  note,
  children,
}: {
  title: Children;
  note?: Children;
  children: Children;
}): VNode {
  return (
    <section class="card">
      <header>
        <h2>{title}</h2>
        {note && <span class="quiet">{note}</span>}
      </header>
      {children}
    </section>
  );
}

/** `columns` has one character for each column: `<` for text and `>` for figures. */
export function Table({
  columns,
  head,
  rows,
}: {
  columns: string;
  head: string[];
  rows: Children[][];
}): VNode {
  const align = (column: number) => (columns[column] === ">" ? "figure" : undefined);
  return (
    <div class="table">
      <div class="scroller">
        <table>
          <thead>
            <tr>
              {head.map((cell, column) => (
                <th scope="col" class={align(column)}>
                  {cell}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr>
                {row.map((cell, column) => (
                  <td class={align(column)} data-label={head[column]}>
                    {(cell || cell === 0) && <div>{cell}</div>}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <CsvButton />
    </div>
  );
}

interface ChoiceProps {
  label: string;
  value: string;
  /** Options that name the same group are listed together under it. */
  options: [value: string, label: string, group?: string][];
  onChoose: (value: string) => void;
}

/** A select cuts a long label. So the chosen label is drawn as text, under an invisible select. */
export function Choice({ label, value, options, onChoose }: ChoiceProps): VNode {
  const id = useId();
  const groups = [...new Set(options.map(([, , group]) => group))];
  const listed = (wanted?: string) =>
    options
      .filter(([, , group]) => group === wanted)
      .map(([option, text]) => (
        <option key={option} value={option}>
          {text}
        </option>
      ));
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <div class="select" data-chosen={options.find(([option]) => option === value)?.[1] ?? value}>
        <select id={id} value={value} onChange={(event) => onChoose(event.currentTarget.value)}>
          {groups.map((group) =>
            group ? <optgroup label={group}>{listed(group)}</optgroup> : listed(),
          )}
        </select>
      </div>
    </div>
  );
}

export function Pager({
  view,
  params,
  next,
}: {
  view: string;
  params: Params;
  next: string;
}): VNode | null {
  if (!params.page && !next) return null;
  return (
    <nav class="pager" aria-label="Pages">
      {params.page && (
        <a class="button" href={href(view, { ...params, page: undefined })}>
          First page
        </a>
      )}
      {next && (
        <a class="button" href={href(view, { ...params, page: next })}>
          Next page
        </a>
      )}
    </nav>
  );
}
