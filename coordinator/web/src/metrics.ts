// What each metric is called, its unit, and what it means. docs/metrics.md has the formulas.

import type { JobResult } from "../gen/regatta/v1/result_pb";
import { UNKNOWN, bytes, figure, words } from "./format";

const METRICS: Record<string, [name: string, definition: string]> = {
  ttft_ms: [
    "TTFT",
    "Time to first token: from sending a request until its first text arrives, queueing included.",
  ],
  first_answer_ms: ["First answer", "Time until the first text that is not reasoning."],
  tpot_ms: ["TPOT", "Time per output token: first token to last, over the gaps between them."],
  chunk_gap_ms: ["Chunk gap", "Time between chunks of text. A chunk may hold several tokens."],
  latency_ms: ["Latency", "From sending a request until its reply has ended."],
  prefill_tok_s: ["Prefill", "Uncached prompt tokens over the time to the first token."],
  decode_tok_s: ["Decode", "One stream's speed from its first token to its last."],
  wall_tok_s: ["Wall speed", "One stream's output tokens over its whole latency."],
  input_throughput_tok_s: [
    "Input throughput",
    "All prompt tokens over the round's length. It is not a prefill speed.",
  ],
  output_throughput_tok_s: [
    "Throughput",
    "The output tokens of all streams together, over the round's length.",
  ],
  request_throughput_req_s: ["Request rate", "Completed requests over the round's length."],
  goodput_req_s: ["Goodput", "Requests that met every limit in the plan, over the round's length."],
  accuracy: ["Accuracy", "Correct answers among the questions that got a reply."],
  load_ms: ["Load time", "From starting the engine until it can answer."],
  peak_memory_bytes: [
    "Peak memory",
    "The most that the engine held, by the measure that suits its machine.",
  ],
  peak_process_memory_bytes: [
    "Process memory",
    "The peak resident memory of the engine's processes.",
  ],
  peak_device_memory_bytes: ["GPU memory", "The most that the engine held on its GPUs."],
  available_ram_drop_bytes: ["RAM drop", "The largest fall in available RAM while the engine ran."],
  mean_power_w: ["Power", "Mean power while requests ran, within the scope of its source."],
  tokens_per_joule: [
    "Energy efficiency",
    "Output tokens over the energy used. Compare it only within one scope, such as a GPU's board.",
  ],
  decode_ceiling_tok_s: [
    "Decode ceiling",
    "Memory bandwidth over the bytes that the model reads for a token.",
  ],
  decode_ceiling_share: [
    "Bandwidth used",
    "The share of the bandwidth ceiling: decode speed over the most that the memory allows.",
  ],
  prefill_ceiling_tok_s: [
    "Prefill ceiling",
    "Peak arithmetic over the operations that a prompt token takes.",
  ],
  prefill_ceiling_share: [
    "Compute used",
    "Prefill speed over the most that the device's arithmetic allows.",
  ],
  engine_prefill_tok_s: ["Engine's prefill", "Prefill speed by the engine's own clock."],
  engine_decode_tok_s: ["Engine's decode", "Decode speed by the engine's own clock."],
  duration_s: ["Round length", "From a round's first request sent to its last one ended."],
  mean_concurrency: ["Mean concurrency", "Requests that were really in flight, on average."],
  peak_concurrency: ["Peak concurrency", "The most requests that were in flight at once."],
  send_rate_req_s: ["Send rate", "The rate achieved in an open loop."],
  send_delay_ms: ["Send delay", "How late a request left. It is part of no latency."],
  connect_ms: ["Connect", "Time to connect, TLS included. It is part of no latency."],
  read_lag_ms: ["Read lag", "The longest that a reply's bytes waited for the agent to read them."],
  cost: [
    "Cost",
    "The machine's price an hour over its throughput: what a million output tokens cost if it is kept this busy.",
  ],
};

const UNITS: [ending: string, unit: string][] = [
  ["_ms", "ms"],
  ["_tok_s", "tok/s"],
  ["_req_s", "req/s"],
  ["_s", "s"],
  ["_w", "W"],
  ["_joule", "tok/J"],
  ["_concurrency", "requests"],
  ["cost", "per M tokens"],
];

export const ALL_METRICS = Object.keys(METRICS);

export function name(metric: string): string {
  return METRICS[metric]?.[0] ?? words(metric);
}

export function definition(metric: string): string {
  return METRICS[metric]?.[1] ?? "See the manual's page on metrics.";
}

export function unit(metric: string): string {
  return UNITS.find(([ending]) => metric.endsWith(ending))?.[1] ?? "";
}

/** Less is better. */
export function isCost(metric: string): boolean {
  return /_ms$|_bytes$|^cost$/.test(metric);
}

/** A value with its unit. */
export function amount(metric: string, value: number | undefined): string {
  if (value === undefined) return UNKNOWN;
  if (metric.endsWith("_bytes")) return bytes(value);
  if (metric.endsWith("_share") || metric === "accuracy") return `${figure(100 * value)}%`;
  return `${figure(value)} ${unit(metric)}`;
}

/** The value, or the median. For an import, the figure that its tool puts first. */
export function headline(result: JobResult, metric: string): number | undefined {
  const own = result.metrics[metric];
  return result.imported
    ? result.byRound[0]?.values[metric]
    : (own?.value ?? own?.distribution?.p50);
}
