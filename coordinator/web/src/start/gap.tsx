// Fills a gap in the overview's grid.

import type { VNode } from "preact";

import { api } from "../api";
import { stateOf } from "../lab/machine";
import { Heading } from "../parts/layout";
import { Await } from "../parts/states";
import { useQuery } from "../query";
import { type Params, type ViewProps, href } from "../route";
import { Preview } from "./preview";
import { OnlyReads } from "./reader";

export function Gap({ params, maySubmit, isLocal }: ViewProps): VNode {
  return (
    <>
      <Heading title={`Measure ${params.model ?? ""} on ${params.agent ?? ""}`} />
      {maySubmit && !isLocal && <Absence agent={params.agent} />}
      {maySubmit ? <GapRun params={params} /> : <OnlyReads />}
    </>
  );
}

function GapRun({ params: { workload, model, agent } }: { params: Params }): VNode {
  const request = { workloadDigest: workload, model, agent };
  const query = useQuery([request], (options) => api.overview.planGap(request, options));
  return (
    <Await query={query}>
      {({ spec, like }) => (
        <>
          <div class="notice">
            This run has the same prompts, model files and settings as{" "}
            <a href={href("result", { job: like?.job })}>the result on {like?.agent}</a>, so the two
            can be compared. To change anything,{" "}
            <a href={href("start", { run: like?.run })}>edit that run's plan</a>.
          </div>
          {spec && <Preview spec={spec} />}
        </>
      )}
    </Await>
  );
}

/** A preview is the same for a machine that cannot take work now. */
function Absence({ agent }: { agent?: string }): VNode | null {
  const query = useQuery([agent], (options) => api.fleet.listAgents({ search: agent }, options), {
    pollMs: 5_000,
  });
  const status = query.data?.agents.find((each) => each.agent?.name === agent);
  const [state] = status ? stateOf(status) : [];
  if (!state || state === "idle" || state === "running") return null;
  return (
    <div class="notice doubt">
      {agent} is {state}. The run waits for it, and fails if it stays away.
    </div>
  );
}
