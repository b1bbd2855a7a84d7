// Fills a gap in the overview's grid.

import type { VNode } from "preact";

import { api } from "../api";
import { Heading } from "../parts/layout";
import { Await } from "../parts/states";
import { useQuery } from "../query";
import { type Params, type ViewProps, href } from "../route";
import { Preview } from "./preview";
import { OnlyReads } from "./reader";

export function Gap({ params, maySubmit }: ViewProps): VNode {
  return (
    <>
      <Heading title={`Measure ${params.model ?? ""} on ${params.agent ?? ""}`} />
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
