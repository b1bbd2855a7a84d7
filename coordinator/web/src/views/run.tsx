// One run, updated live.

import type { VNode } from "preact";

import type {
  GetRunResponse,
  GetRunStateResponse,
  RunSummary,
  WatchRunResponse,
} from "../../gen/regatta/v1/run_service_pb";
import { type Action, useAction } from "../action";
import { api } from "../api";
import { joined, time } from "../format";
import { Annotations } from "../lab/annotations";
import { ActionButton } from "../parts/inputs";
import { Heading, Pager } from "../parts/layout";
import { Badge, Phase, WithCode } from "../parts/marks";
import { ActionFailure, Await } from "../parts/states";
import { useQuery } from "../query";
import { type Params, type ViewProps, go, href } from "../route";
import { Jobs } from "./jobs";
import { jobCounts } from "./runs";

/** Reading a run's state counts all its tasks, so a large run is read less often. */
const MS_PER_TASK = 0.05;
const MAX_PREPARATIONS = 10;
const MAX_AGENTS_NAMED = 20;

export function Run({ params, maySubmit }: ViewProps): VNode {
  return <LiveRun key={params.run} params={params} maySubmit={maySubmit} />;
}

/** A run that has ended is still polled, because `regatta retry` can open it again. */
function pollMs({ state }: GetRunStateResponse): number {
  const least = state?.summary?.status === "running" ? 1_000 : 3_000;
  return Math.max(least, MS_PER_TASK * (state?.tasksTotal ?? 0));
}

function LiveRun({ params, maySubmit }: { params: Params; maySubmit: boolean }): VNode {
  const action = useAction();
  const query = useQuery([], (options) => api.runs.getRunState({ run: params.run }, options), {
    pollMs,
    refresh: action.done,
  });
  return (
    <Await query={query}>
      {({ state }) =>
        state?.summary && (
          <RunPage
            state={state}
            summary={state.summary}
            params={params}
            action={maySubmit ? action : undefined}
          />
        )
      }
    </Await>
  );
}

interface PageProps {
  state: WatchRunResponse;
  summary: RunSummary;
  params: Params;
  /** Absent if the token may only read. */
  action?: Action;
}

function RunPage({ state, summary, params, action }: PageProps): VNode {
  const { run } = summary;
  const page = useQuery(
    [run, params.page],
    (options) => api.runs.getRun({ run, pageToken: params.page }, options),
    { refresh: [state.tasksDone, summary.jobs] },
  );
  return (
    <>
      <Heading
        title={summary.name}
        note={
          <>
            <Badge word={summary.status} />{" "}
            {joined([`run ${run}`, time(summary.createdMs), jobCounts(summary)])}
          </>
        }
      >
        {summary.jobs.succeeded && (
          <a class="button" href={href("compare", { run })}>
            Compare
          </a>
        )}
        {action && state.tasksTotal > 0 && (
          <Buttons summary={summary} page={page.data} action={action} />
        )}
      </Heading>
      {action && <ActionFailure action={action} />}
      <Annotations summary={summary} action={action} />
      {summary.status === "running" && <Progress state={state} />}
      {state.notices.map((notice) => (
        <div class="notice doubt">
          <WithCode text={notice} />
        </div>
      ))}
      <Await query={page}>
        {({ results, nextPageToken, plan }) => (
          <>
            <Jobs results={results} activities={state.activities} />
            <Pager view="run" params={params} next={nextPageToken} />
            {plan && (
              <details class="card">
                <summary>The plan</summary>
                <pre>{plan}</pre>
              </details>
            )}
          </>
        )}
      </Await>
    </>
  );
}

function Buttons({
  summary: { run, status, jobs },
  page,
  action,
}: {
  summary: RunSummary;
  page?: GetRunResponse;
  action: Action;
}): VNode {
  if (status === "running") {
    return (
      <ActionButton
        action={action}
        class="danger"
        asks="Cancel this run? Finished rounds are kept."
        call={(options) => api.runs.cancelRun({ run }, options)}
      >
        Cancel
      </ActionButton>
    );
  }
  return (
    <>
      {(jobs.failed ?? jobs.cancelled) && (
        <ActionButton action={action} call={(options) => api.runs.retryRun({ run }, options)}>
          Retry what is missing
        </ActionButton>
      )}
      {page?.plan && (
        <a class="button" href={href("start", { run })}>
          Edit the plan
        </a>
      )}
      <ActionButton
        action={action}
        call={async (options) =>
          go("run", { run: (await api.runs.repeatRun({ run }, options)).run })
        }
      >
        Run again
      </ActionButton>
    </>
  );
}

function Progress({ state }: { state: WatchRunResponse }): VNode {
  const { tasksDone, tasksTotal, activities, waitingFor } = state;
  const preparations = activities.filter((activity) => !activity.job);
  const unnamed = waitingFor.length - MAX_AGENTS_NAMED;
  return (
    <>
      <div class="card">
        <span role="status">
          {tasksDone} of {tasksTotal} rounds and preparations done
        </span>
        <progress value={tasksDone} max={tasksTotal} aria-label="The run" />
        {preparations.slice(0, MAX_PREPARATIONS).map((activity) => (
          <div>
            {activity.agent}: {activity.title}
            <Phase progress={activity.progress} />
          </div>
        ))}
      </div>
      {waitingFor.length > 0 && (
        <div class="notice doubt">
          Waiting for agents that are offline or paused:{" "}
          {waitingFor.slice(0, MAX_AGENTS_NAMED).join(", ")}
          {unnamed > 0 && ` and ${unnamed} more`}.
        </div>
      )}
    </>
  );
}
