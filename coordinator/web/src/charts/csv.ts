// Turns a table into CSV. Figures become plain numbers, and text never becomes a formula.

export type CsvRows = (string | number | undefined)[][];

/** What `Amount` puts in its element's `dataset`. Each gets a column after that of the value. */
const DETAILS = ["unit", "low", "high"] as const;

export function csv(rows: CsvRows): string {
  return rows.map((row) => `${row.map(field).join(",")}\r\n`).join("");
}

/** In some locales a spreadsheet starts a new cell after each `;`, so text after one is escaped too. */
function field(value: string | number | undefined): string {
  if (typeof value !== "string") return value === undefined ? "" : String(value);
  const line = value.replace(/[\s\p{Cc}]+/gu, " ").trim();
  const text = line.replace(/(^|;)([ "]*[=+@-])/g, "$1'$2");
  return /[,";]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Reads a table whose first row holds its headings. */
export function rowsOf(table: HTMLTableElement): CsvRows {
  const [head, ...body] = [...table.rows].map((row) => [...row.cells]);
  const columns = (head ?? []).flatMap((heading, index) =>
    columnsOf(
      textOf(heading).trim(),
      body.map((row) => row[index]),
    ),
  );
  return [...table.rows].map((_, row) => columns.map((column) => column[row]));
}

/** Returns one column of the page as columns of the file, each with its heading first. */
function columnsOf(heading: string, cells: (Element | undefined)[]): CsvRows {
  const amounts = cells.map((cell) => cell?.querySelector("data"));
  const values = cells.map((cell, row) => {
    const amount = amounts[row];
    return amount ? Number(amount.value) : cell && textOf(cell);
  });
  const details = DETAILS.filter((key) => amounts.some((amount) => amount?.dataset[key]));
  const detail = (key: (typeof DETAILS)[number]) =>
    amounts.map((amount) => {
      const text = amount?.dataset[key];
      return text && key !== "unit" ? Number(text) : text;
    });
  return [[heading, ...values], ...details.map((key) => [`${heading} ${key}`, ...detail(key)])];
}

function textOf(node: Node): string {
  if (!(node instanceof Element)) return node.textContent ?? "";
  if (node.matches("[aria-hidden], [role=tooltip], button, .unsaved")) return "";
  const text = [...node.childNodes].map(textOf).join("");
  return node.matches("div, small, .badge") ? ` ${text} ` : text;
}
