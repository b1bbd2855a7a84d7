// The button that saves a table as CSV.

import type { VNode } from "preact";

import { type CsvRows, csv, rowsOf } from "./csv";
import { download, titleAround } from "./download";

/** Without this mark, Excel reads the file in the system's own encoding. */
const BYTE_ORDER_MARK = "\ufeff";

/** Without `rows`, it saves the table that is beside it. */
export function CsvButton({ name, rows }: { name?: string; rows?: () => CsvRows }): VNode {
  const save = (button: HTMLElement) => {
    const table = button.parentElement?.querySelector("table");
    const text = csv(rows?.() ?? (table ? rowsOf(table) : []));
    const file = new Blob([BYTE_ORDER_MARK, text], { type: "text/csv" });
    download(name ?? titleAround(button), "csv", file);
  };
  return (
    <button
      type="button"
      class="save"
      aria-label="Save as CSV"
      onClick={(event) => save(event.currentTarget)}
    >
      CSV
    </button>
  );
}
