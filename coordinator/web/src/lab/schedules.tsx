// The list of schedules, and one schedule with its firings.

import type { VNode } from "preact";

import type {
  Firing,
  Schedule as ScheduleMessage,
  ScheduleSettings,
} from "../../gen/regatta/v1/schedule_service_pb";
import { type Action, useAction } from "../action";
import { api } from "../api";
import { UNKNOWN, counted, joined, time } from "../format";
import { name as metricName } from "../metrics";
import { ActionButton } from "../parts/inputs";
import { Card, Heading, Table } from "../parts/layout";
import { Badge } from "../parts/marks";
import { ActionFailure, Await, Empty } from "../parts/states";
import { useQuery } from "../query";
import { type ViewProps, go, href } from "../route";

const POLL_MS = 5_000;
const PERIODS = [
  ["day", 86_400],
  ["hour", 3_600],
  ["minute", 60],
] as const;

export function Schedules({ maySubmit }: ViewProps): VNode {
  const query = useQuery([], (options) => api.schedules.listSchedules({}, options), {
    pollMs: POLL_MS,
  });
  const row = (schedule: ScheduleMessage) => [
    <a href={href("schedule", { name: schedule.settings?.name })}>{schedule.settings?.name}</a>,
    timing(schedule.settings),
    schedule.paused ? <Badge word="paused" /> : time(schedule.nextMs),
    schedule.lastRun && (
      <a href={href("run", { run: schedule.lastRun })}>
        <Badge word={schedule.lastStatus ?? UNKNOWN} />
      </a>
    ),
  ];
  return (
    <>
      <Heading title="Schedules" note="Plans that run by the clock, and raise alerts.">
        {maySubmit && (
          <a class="button" href={href("start", { schedule: "1" })}>
            New schedule
          </a>
        )}
      </Heading>
      <Await query={query}>
        {({ schedules }) =>
          schedules.length > 0 ? (
            <div class="card">
              <Table
                columns="<<<<"
                head={["Name", "When", "Next run", "Last run"]}
                rows={schedules.map(row)}
              />
            </div>
          ) : (
            <Empty title="No schedules yet">
              A schedule runs a plan every night, say, and raises an alert when a result gets worse.
            </Empty>
          )
        }
      </Await>
    </>
  );
}

export function Schedule({ params: { name }, maySubmit }: ViewProps): VNode {
  const action = useAction();
  const query = useQuery([name], (options) => api.schedules.getSchedule({ name }, options), {
    pollMs: POLL_MS,
    refresh: action.done,
  });
  const schedule = query.data?.schedule;
  return (
    <>
      <Heading title={name ?? "Schedule"} note={schedule && <Summary schedule={schedule} />}>
        {maySubmit && schedule && <Buttons schedule={schedule} action={action} />}
      </Heading>
      <ActionFailure action={action} />
      <Await query={query}>
        {({ firings, plan }) => (
          <>
            <Card title="Firings" note="Newest first">
              {firings.length > 0 ? (
                <Table
                  columns="<<<<"
                  head={["Time", "Outcome", "Run", "Findings"]}
                  rows={firings.map(firingRow)}
                />
              ) : (
                <p class="quiet">It has not fired yet.</p>
              )}
            </Card>
            {plan && (
              <Card title="The plan">
                <pre>{plan}</pre>
              </Card>
            )}
          </>
        )}
      </Await>
    </>
  );
}

function Summary({ schedule: { settings, paused, nextMs } }: { schedule: ScheduleMessage }): VNode {
  const metrics = settings?.metrics.map(metricName).join(", ");
  const margin = settings?.margin;
  return (
    <>
      {paused && <Badge word="paused" />}{" "}
      {joined([
        timing(settings),
        !paused && `next run ${time(nextMs)}`,
        metrics && `judged by ${metrics}`,
        margin !== undefined && `alerts beyond ${Number((100 * margin).toFixed(2))}%`,
      ])}
    </>
  );
}

function Buttons({ schedule, action }: { schedule: ScheduleMessage; action: Action }): VNode {
  const name = schedule.settings?.name;
  const resume = schedule.paused;
  return (
    <>
      <ActionButton
        action={action}
        call={async (options) =>
          go("run", { run: (await api.schedules.runSchedule({ name }, options)).run })
        }
      >
        Run now
      </ActionButton>
      <ActionButton
        action={action}
        call={(options) => api.schedules.pauseSchedule({ name, resume }, options)}
      >
        {resume ? "Resume" : "Pause"}
      </ActionButton>
      <ActionButton
        action={action}
        class="danger"
        asks="Remove this schedule? Its runs and alerts stay."
        call={async (options) => {
          await api.schedules.removeSchedule({ name }, options);
          go("schedules");
        }}
      >
        Remove
      </ActionButton>
    </>
  );
}

function firingRow({ timeMs, outcome, run, note, findings }: Firing) {
  return [
    time(timeMs),
    <Badge word={outcome} />,
    run && <a href={href("run", { run })}>{run}</a>,
    (findings ?? note) && <span class="lines">{joined([findings, note], "\n")}</span>,
  ];
}

function timing(settings?: ScheduleSettings): string {
  const { cron, timeZone = "UTC", everySeconds } = settings?.timing ?? {};
  const seconds = Number(everySeconds);
  const [unit, length] = PERIODS.find(([, length]) => seconds % length === 0) ?? ["second", 1];
  const when = cron ? `${cron} (${timeZone})` : `every ${counted(seconds / length, unit)}`;
  return joined([when, settings?.ifChanged && "if a version or a model has moved"], ", ");
}
