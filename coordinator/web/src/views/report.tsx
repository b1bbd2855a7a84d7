// An exported report of one run. It reads the API responses that `regatta export --format html`
// embedded in the page.

import { fromBinary } from "@bufbuild/protobuf";
import { base64Decode } from "@bufbuild/protobuf/wire";
import type { VNode } from "preact";
import { useEffect, useMemo } from "preact/hooks";

import {
  GetRoundResponseSchema,
  GetSweepsResponseSchema,
} from "../../gen/regatta/v1/result_service_pb";
import {
  CompareRunsResponseSchema,
  GetRunResponseSchema,
} from "../../gen/regatta/v1/run_service_pb";
import { Subject } from "../charts/chart-card";
import { joined, time } from "../format";
import { Heading } from "../parts/layout";
import { Badge } from "../parts/marks";
import { href, useRoute } from "../route";
import { Figures, Round, Summary, subjectOf } from "./figures";
import { Identity } from "./identity";
import { Jobs } from "./jobs";
import { RunCharts } from "./run-charts";
import { jobCounts } from "./runs";
import { Turns } from "./turns";

/** Each value is a protobuf message in base64. */
interface EmbeddedResponses {
  run: string;
  compared: string;
  sweeps: string;
  rounds: Record<string, string>;
}

export function Report({ json }: { json: string }): VNode {
  const { run, rankings, sweeps, rounds } = useMemo(() => {
    const { run, compared, sweeps, rounds } = JSON.parse(json) as EmbeddedResponses;
    return {
      run: fromBinary(GetRunResponseSchema, base64Decode(run)),
      rankings: fromBinary(CompareRunsResponseSchema, base64Decode(compared)).rankings,
      sweeps: fromBinary(GetSweepsResponseSchema, base64Decode(sweeps)).sweeps,
      rounds,
    };
  }, [json]);
  const { job } = useRoute().params;
  useEffect(() => scrollTo(0, 0), [job]);
  const { summary, results, plan } = run;
  const round = rounds[job ?? ""];
  const result = results.find((candidate) => candidate.job === job);
  if (result) {
    return (
      <main>
        <Subject.Provider value={subjectOf(result)}>
          <Summary result={result}>
            <a class="button" href={href("report")}>
              Back to the report
            </a>
          </Summary>
          <Turns result={result} />
          {round && (
            <Round
              round={fromBinary(GetRoundResponseSchema, base64Decode(round))}
              note="the first round"
            />
          )}
          <Figures result={result} />
          <Identity result={result} />
        </Subject.Provider>
      </main>
    );
  }
  return (
    <main>
      {summary && (
        <Heading
          title={summary.name}
          note={
            <>
              <Badge word={summary.status} />{" "}
              {joined([`Regatta run ${summary.run}`, time(summary.createdMs), jobCounts(summary)])}
            </>
          }
        />
      )}
      <RunCharts rankings={rankings} sweeps={sweeps} />
      <h2 class="section">All jobs</h2>
      <Jobs results={results} />
      {plan && (
        <details class="card">
          <summary>The plan</summary>
          <pre>{plan}</pre>
        </details>
      )}
    </main>
  );
}
