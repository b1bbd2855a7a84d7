// Puts a machine's hardware and state into words.

import type { AgentStatus } from "../../gen/regatta/v1/fleet_service_pb";
import type { Hardware } from "../../gen/regatta/v1/machine_pb";
import { gpus, processor, time } from "../format";

/** What the machine is best known by, and then the rest of its hardware. */
export function describe(hardware: Hardware): [main: string, ...rest: string[]] {
  const [main = "", ...rest] = [phoneName(hardware), gpus(hardware), processor(hardware)].filter(
    Boolean,
  );
  return [main, ...rest];
}

function phoneName({ phone }: Hardware): string {
  if (!phone) return "";
  const namesMaker = phone.model.toLowerCase().startsWith(phone.maker.toLowerCase());
  return namesMaker ? phone.model : `${phone.maker} ${phone.model}`;
}

/** The agent's state in one word, and what that word leaves out. */
export function stateOf({ agent, online, run }: AgentStatus): [word: string, detail?: string] {
  const { paused, resumesMs } = agent?.inventory ?? {};
  if (!online) return ["offline"];
  if (run) return paused ? ["pausing", "once the round ends"] : ["running"];
  if (resumesMs !== undefined) return ["paused", `off hours until ${time(resumesMs)}`];
  return [paused ? "paused" : "idle"];
}
