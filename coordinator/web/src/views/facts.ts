// The facts that say what exactly a result measured.

import type { JobResult } from "../../gen/regatta/v1/result_pb";
import { counted, entries, figure, gpus, joined, pairs, processor, time } from "../format";

/** A fact that a result lacks has no text. */
export type Fact = [label: string, text: string | false | undefined];

/** Why a job with `rounds = "auto"` added no more rounds. */
const STOP_REASONS: Record<string, string> = {
  verdict: "every comparison had a verdict",
  precise: "the result's interval was within the margin",
  max_rounds: "the job reached max_rounds",
  no_verdict: "more rounds could not give a verdict",
};

export function facts(result: JobResult): Fact[] {
  const { engineFacts: engine, hardware, imported, tokens, modelRecipe: recipe, canary } = result;
  const count = (value: bigint | undefined, what: string) =>
    value !== undefined && `${value.toLocaleString("en")} ${what}`;
  const clocks = result.clockUncertaintyMs;
  const stopReason = result.stopping?.reason;
  return [
    ["Measured", time(result.measuredMs)],
    ["Imported from", imported?.file],
    ["Machine", hardware ? processor(hardware) : imported?.hardware],
    ["Phone", joined([hardware?.phone?.maker, hardware?.phone?.model], " ")],
    ["Android build", hardware?.phone?.build],
    ["GPUs", hardware && gpus(hardware)],
    ["Driver", hardware?.accelerators[0]?.driver],
    [
      "System",
      joined([
        hardware?.osVersion,
        hardware?.kernel,
        hardware?.virtualization !== "none" && hardware?.virtualization,
      ]),
    ],
    ["Hardware snapshot", hardware?.snapshot],
    ["Load shared by", result.partners.length > 0 && [result.agent, ...result.partners].join(", ")],
    ["Their clocks", clocks !== undefined && `within ${figure(clocks)} ms of one another`],
    ["Running alongside", result.neighbours.join("; ")],
    ["Model", joined([result.modelOrigin ?? result.model, result.quantization])],
    ["Model's SHA-256", result.modelSha256],
    [
      "Converted",
      recipe &&
        `to ${recipe.quantize}, pre-tokenizer ${recipe.preTokenizer}, by ${recipe.tools.join(" and ")}`,
    ],
    [
      "Engine",
      joined([
        engine?.server ?? result.engine,
        engine?.version,
        engine?.commit && `commit ${engine.commit}`,
      ]),
    ],
    ["Build", engine?.build],
    ["Ran on", joined([engine?.device, engine?.cpuFeatures.join(" ")])],
    ["Other flags", result.args.join(" ")],
    ["Other figures", pairs(imported?.figures)],
    ["Data set", result.workloadSpec?.dataset?.origin],
    ["Workload digest", result.workloadDigest],
    ["Input digest", result.inputDigest],
    [
      "Tokens",
      joined(
        [count(tokens?.input, "in"), count(tokens?.output, "out"), count(tokens?.cached, "cached")],
        ", ",
      ),
    ],
    ["Canary", canary && `${canary.passed} passed`],
    [
      "Measured again",
      result.lostAttempts > 0 &&
        `${counted(result.lostAttempts, "round")}, because the agent stopped`,
    ],
    ["Rounds stopped", stopReason && `because ${STOP_REASONS[stopReason] ?? stopReason}`],
    [
      "Set aside",
      result.remeasuredRounds > 0 &&
        `${counted(result.remeasuredRounds, "round")}, because the machine was disturbed`,
    ],
  ];
}

/** The engine's settings and variables, in groups. Each value is text. */
export function settings(result: JobResult): [group: string, values: [string, string][]][] {
  return [
    ["Settings asked for", entries(result.imported?.settings ?? result.settings)],
    ["Settings in effect", entries(result.engineFacts?.settings)],
    ["Variables", entries(result.env)],
  ];
}
