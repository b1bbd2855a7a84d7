// Formats numbers, sizes, times and names for display.

import type { Hardware } from "../gen/regatta/v1/machine_pb";
import type { Side, Warning } from "../gen/regatta/v1/result_pb";
import type { Setting } from "../gen/regatta/v1/spec_pb";

export const UNKNOWN = "–";

/** Three significant digits, as in the terminal. A number of 1,000 or more keeps all its digits. */
export function figure(value: number): string {
  const digits = [99.95, 9.995, 0.9995].filter((step) => Math.abs(value) < step).length;
  return value.toLocaleString("en", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
}

export function bytes(count: number | bigint): string {
  let size = Number(count);
  let unit = "B";
  for (const larger of ["KiB", "MiB", "GiB", "TiB"]) {
    if (size < 1000) break;
    size /= 1024;
    unit = larger;
  }
  return `${figure(size)} ${unit}`;
}

/** A difference with its sign and one decimal, such as −5.2. */
export function signed(difference: number): string {
  const size = Math.abs(difference).toFixed(1);
  return Number(size) ? `${difference < 0 ? "−" : "+"}${size}` : "0";
}

/** A ratio as a change, such as +5.2%. */
export function change(ratio: number): string {
  return `${signed(100 * (ratio - 1))}%`;
}

export function counted(count: number | bigint, noun: string): string {
  return `${count.toLocaleString("en")}\u00a0${noun}${Number(count) === 1 ? "" : "s"}`;
}

export function time(ms: bigint | undefined): string {
  return ms === undefined
    ? UNKNOWN
    : new Date(Number(ms)).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function ago(ms: bigint): string {
  const seconds = Math.max(0, Math.round((Date.now() - Number(ms)) / 1000));
  if (seconds < 90) return `${seconds} s ago`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min ago` : time(ms);
}

export function words(keyword: string): string {
  return keyword.replaceAll("_", " ");
}

/** Names each kind of warning once, although a result may have several of one kind. */
export function warningKinds(warnings: Warning[]): string {
  return [...new Set(warnings.map(({ code }) => words(code)))].join(", ");
}

type MaybeText = string | false | undefined;

/** Leaves out the parts that are missing or empty. */
export function present(parts: MaybeText[]): string[] {
  return parts.flatMap((part) => part || []);
}

export function joined(parts: MaybeText[], separator = " · "): string {
  return present(parts).join(separator);
}

type NamedResult = Pick<Side, "agent" | "device" | "model" | "engineLabel">;

export function place(side: Pick<Side, "agent" | "device">): string {
  return joined([side.agent, side.device], " ");
}

/** Returns a function that names a result by the parts that differ among `all`. */
export function namer(all: NamedResult[]): (side: NamedResult) => string {
  const parts = [place, (side: NamedResult) => side.engineLabel, (side: NamedResult) => side.model];
  const differing = parts.filter((part) => new Set(all.map(part)).size > 1);
  const shown = differing.length ? differing : parts.slice(0, 2);
  return (side) => joined(shown.map((part) => part(side)));
}

export function processor({ cpu, arch, memory }: Hardware): string {
  const ram = memory?.totalBytes;
  return joined(
    [cpu?.model ?? arch, cpu && counted(cpu.logicalCores, "core"), ram !== undefined && bytes(ram)],
    ", ",
  );
}

export function gpus({ accelerators }: Hardware): string {
  const names = accelerators.map((gpu) =>
    joined([gpu.name, gpu.memoryBytes !== undefined && bytes(gpu.memoryBytes)], ", "),
  );
  const count = (name: string) => names.filter((other) => other === name).length;
  return [...new Set(names)]
    .map((name) => (count(name) > 1 ? `${count(name)} × ${name}` : name))
    .join("; ");
}

type Values = Record<string, Setting | string | number>;

export function entries(values: Values = {}): [key: string, text: string][] {
  return Object.entries(values).map(([key, value]) => [
    key,
    String(typeof value === "object" ? value.value.value : value),
  ]);
}

export function pairs(values?: Values): string {
  return entries(values)
    .map((pair) => pair.join("="))
    .join(" ");
}

/** A workload's name and shape, for where code cannot be shown, such as a menu. */
export function workloadLine(name: string, shape: string): string {
  return `${name}: ${shape.replaceAll("`", "")}`;
}

/** The start of a digest, as the terminal shows it. */
export function shortDigest(digest: string): string {
  return digest.replace("sha256:", "").slice(0, 8);
}

/** Returns a function that gives each of these places or curves a name of its own. */
export function labeller<T extends { side?: Side; distinction?: string }>(
  all: T[],
): (one: T) => string {
  const nameOf = namer(all.flatMap((one) => one.side ?? []));
  return ({ side, distinction }) => (side ? joined([nameOf(side), distinction]) : "");
}
