// Copies a card, as the browser has laid it out, into an SVG that needs no style sheet, and from
// there into a PNG.

const SVG = "http://www.w3.org/2000/svg";
const PNG_SCALE = 2;
/** Browsers refuse a canvas with a longer side. */
const MAX_PNG_SIDE = 16_000;
const FONT = ["font-family", "font-size", "font-weight"];
const TEXT_STYLES = [...FONT, "text-anchor", "paint-order"];
const PAINT_STYLES = [
  "fill",
  "fill-opacity",
  "opacity",
  "stroke",
  "stroke-dasharray",
  "stroke-linecap",
  "stroke-linejoin",
  "stroke-opacity",
  "stroke-width",
];
/** The characters that XML has no way to write. */
const NOT_XML = /[^\t\n\r\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

export interface Picture {
  svg: string;
  width: number;
  height: number;
}

/** While the card has the class `saving`, its controls are hidden and take no room. */
export function pictureOf(card: HTMLElement, title: string): Picture {
  card.classList.add("saving");
  const frame = card.getBoundingClientRect();
  const width = Math.ceil(frame.width);
  const height = Math.ceil(frame.height);
  const svg = element("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img" });
  svg.append(
    element("title", {}, title),
    element("rect", { width, height, fill: getComputedStyle(card).backgroundColor }),
    ...copy(card, frame),
  );
  card.classList.remove("saving");
  const text = new XMLSerializer().serializeToString(svg);
  return { svg: text.replace(NOT_XML, "\ufffd"), width, height };
}

export async function png({ svg, width, height }: Picture): Promise<Blob> {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  await image.decode();
  const scale = Math.min(PNG_SCALE, MAX_PNG_SIDE / Math.max(width, height));
  const canvas = new OffscreenCanvas(Math.round(scale * width), Math.round(scale * height));
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/png" });
}

function copy(node: Node, frame: DOMRect): Element[] {
  if (node instanceof Text) return copyText(node, frame);
  if (!(node instanceof Element) || !node.checkVisibility()) return [];
  if (node instanceof SVGSVGElement) return [copyDrawing(node, frame)];
  return [...node.childNodes].flatMap((child) => copy(child, frame));
}

function copyDrawing(drawing: SVGSVGElement, frame: DOMRect): Element {
  const { x, y, width, height } = drawing.getBoundingClientRect();
  const clone = drawing.cloneNode(true) as SVGSVGElement;
  const originals = [...drawing.querySelectorAll("*")];
  clone.querySelectorAll("*").forEach((part, index) => {
    const original = originals[index];
    const names = part.matches("text") ? [...PAINT_STYLES, ...TEXT_STYLES] : PAINT_STYLES;
    if (original) setAll(part, styles(original, names));
  });
  clone.querySelectorAll(".unsaved").forEach((part) => part.remove());
  setAll(clone, { x: x - frame.x, y: y - frame.y, width, height, overflow: "visible" });
  return clone;
}

function copyText(text: Text, frame: DOMRect): Element[] {
  const parent = text.parentElement;
  if (!parent) return [];
  const { color, fontSize } = getComputedStyle(parent);
  return lines(text).map(({ words, box }) => {
    // In common fonts, the baseline is about this far below the middle of a line.
    const baseline = box.y + box.height / 2 + 0.35 * parseFloat(fontSize);
    const position = { x: box.x - frame.x, y: baseline - frame.y, textLength: box.width };
    return element("text", { ...position, fill: color, ...styles(parent, FONT) }, words);
  });
}

/** Finds where the browser has broken a text into lines. */
function lines(text: Text): { words: string; box: DOMRect }[] {
  const boxOf = (start: number, end: number) => {
    const range = new Range();
    range.setStart(text, start);
    range.setEnd(text, end);
    return range.getBoundingClientRect();
  };
  const found: { start: number; end: number; first: DOMRect }[] = [];
  for (const { index: start, 0: character } of text.data.matchAll(/\S/gu)) {
    const end = start + character.length;
    const box = boxOf(start, end);
    const line = found.at(-1);
    if (line && box.y < line.first.y + line.first.height / 2) line.end = end;
    else found.push({ start, end, first: box });
  }
  return found.map(({ start, end }) => ({
    words: text.data.slice(start, end),
    box: boxOf(start, end),
  }));
}

type Attributes = Record<string, string | number>;

function styles(source: Element, names: string[]): Attributes {
  const computed = getComputedStyle(source);
  return Object.fromEntries(names.map((name) => [name, computed.getPropertyValue(name)]));
}

function element(tag: string, attributes: Attributes, text = ""): Element {
  const created = document.createElementNS(SVG, tag);
  setAll(created, attributes);
  created.textContent = text;
  return created;
}

function setAll(target: Element, attributes: Attributes): void {
  for (const [name, value] of Object.entries(attributes)) {
    target.setAttribute(name, typeof value === "number" ? value.toFixed(1) : value);
  }
}
