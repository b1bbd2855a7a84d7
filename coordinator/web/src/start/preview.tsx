// What a frozen plan would do, and the button that starts it.

import type { ComponentChildren, VNode } from "preact";

import type { Download, JobPreview } from "../../gen/regatta/v1/run_service_pb";
import type { RunSpec } from "../../gen/regatta/v1/spec_pb";
import { useAction } from "../action";
import { api } from "../api";
import { UNKNOWN, bytes, counted, joined, place } from "../format";
import { ActionButton } from "../parts/inputs";
import { Card, Table } from "../parts/layout";
import { Badge, WithCode } from "../parts/marks";
import { ActionFailure, Await } from "../parts/states";
import { useQuery } from "../query";
import { go } from "../route";

const MAX_ROWS = 100;

interface Props {
  spec: RunSpec;
  /** What takes the place of the button that starts the run. */
  instead?: ComponentChildren;
}

export function Preview({ spec, instead }: Props): VNode {
  const action = useAction();
  const query = useQuery([], (options) => api.runs.previewRun({ spec }, options));
  const rounds = spec.autoRounds
    ? `${spec.rounds} to ${spec.autoRounds.maxRounds} rounds`
    : counted(spec.rounds, "round");
  const runnable = query.data?.jobs.filter((job) => !job.skipped).length ?? 0;
  return (
    <>
      <Await query={query}>
        {({ jobs, downloads }) => (
          <>
            <Card
              title="Jobs"
              note={joined([
                `${counted(runnable, "job")} of ${rounds}`,
                jobs.length > runnable && `${jobs.length - runnable} skipped`,
                jobs.length > MAX_ROWS && `the first ${MAX_ROWS} are listed`,
              ])}
            >
              <Table
                columns="<<<<<"
                head={["Machine", "Model", "Engine", "Workload", "Build"]}
                rows={jobs.slice(0, MAX_ROWS).map(jobRow)}
              />
            </Card>
            <Card
              title="Downloads"
              note={downloads.length > MAX_ROWS && `The first ${MAX_ROWS} of ${downloads.length}`}
            >
              {downloads.length > 0 ? (
                <Table
                  columns="<<>"
                  head={["Machine", "What", "Size"]}
                  rows={downloads.slice(0, MAX_ROWS).map(downloadRow)}
                />
              ) : (
                <p class="quiet">Nothing needs to be downloaded.</p>
              )}
            </Card>
          </>
        )}
      </Await>
      {instead ??
        (query.data && (
          <div class="launch">
            <ActionFailure action={action} />
            {runnable > 0 ? (
              <ActionButton
                action={action}
                class="primary"
                call={async (options) =>
                  go("run", { run: (await api.runs.submitRun({ spec }, options)).run })
                }
              >
                Start {counted(runnable, "job")}
              </ActionButton>
            ) : (
              <div class="notice doubt">
                Every job would be skipped, so there is nothing to start.
              </div>
            )}
          </div>
        ))}
    </>
  );
}

function jobRow(job: JobPreview) {
  const build = job.skipped ? (
    <>
      <Badge word="skipped" />
      <small class="quiet">
        <WithCode text={job.skipped} />
      </small>
    </>
  ) : (
    job.build
  );
  return [place(job), job.model, job.engineLabel, job.workload, build];
}

function downloadRow({ agent, what, sizeBytes }: Download) {
  return [
    agent ?? "one machine",
    <span class="lines">{what}</span>,
    sizeBytes === undefined ? UNKNOWN : bytes(sizeBytes),
  ];
}
