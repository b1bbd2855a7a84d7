// Hands a file that the page has made to the browser's downloads.

const MAX_NAME_CHARS = 80;
/** The browser reads the file after the click has returned. */
const KEEP_MS = 60_000;

/** Names the file after `title`, which may be any text. */
export function download(title: string, extension: string, contents: Blob): void {
  const words = title.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["regatta"];
  const link = document.createElement("a");
  link.download = `${words.join("-").slice(0, MAX_NAME_CHARS)}.${extension}`;
  link.href = URL.createObjectURL(contents);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), KEEP_MS);
}

/** The heading of the card that holds an element, or else that of the page. */
export function titleAround(element: Element): string {
  const heading = element.closest(".card")?.querySelector("h2, summary");
  return (heading ?? document.querySelector("h1"))?.textContent ?? "";
}
