// The list of alerts, and acknowledging them.

import type { VNode } from "preact";

import type { Alert, AlertFailure, Regression } from "../../gen/regatta/v1/alert_service_pb";
import { type Action, useAction } from "../action";
import { api } from "../api";
import { joined, time } from "../format";
import { ActionButton } from "../parts/inputs";
import { Heading, Pager, Table } from "../parts/layout";
import { Amount, Badge, Change, WithCode } from "../parts/marks";
import { ActionFailure, Await, Empty } from "../parts/states";
import { MetricName } from "../parts/term";
import { useQuery } from "../query";
import { type ViewProps, href } from "../route";

export function Alerts({ params, maySubmit }: ViewProps): VNode {
  const action = useAction();
  const request = { all: Boolean(params.all), pageToken: params.page };
  const query = useQuery([request], (options) => api.alerts.listAlerts(request, options), {
    pollMs: 10_000,
    refresh: action.done,
  });
  const open = query.data?.alerts.filter((alert) => alert.acknowledgedMs === undefined) ?? [];
  return (
    <>
      <Heading
        title="Alerts"
        note="Confirmed regressions, scheduled runs that failed, and machines that are gone."
      >
        <nav class="switch" aria-label="Which alerts">
          <a href={href("alerts")} aria-current={!request.all}>
            Open
          </a>
          <a href={href("alerts", { all: "1" })} aria-current={request.all}>
            All
          </a>
        </nav>
        {maySubmit && open.length > 1 && (
          <Acknowledge alerts={open} action={action} text={`Acknowledge these ${open.length}`} />
        )}
      </Heading>
      <ActionFailure action={action} />
      <Await query={query}>
        {({ alerts, nextPageToken }) => (
          <>
            {alerts.map((alert) => (
              <AlertCard key={alert.id} alert={alert} action={maySubmit ? action : undefined} />
            ))}
            {alerts.length === 0 && (
              <Empty title={request.all ? "No alerts" : "No open alerts"}>
                To hear of regressions, run a plan on a <a href={href("schedules")}>schedule</a>.
              </Empty>
            )}
            <Pager view="alerts" params={params} next={nextPageToken} />
          </>
        )}
      </Await>
    </>
  );
}

/** The first line of an alert's summary, without the colon that leads to the rest. */
export function headlineOf(summary: string): string {
  return summary.replace(/:?\n.*/s, "");
}

/** It names the alerts on the page, so one that has arrived since is not dismissed unseen. */
function Acknowledge({ alerts, action, text }: { alerts: Alert[]; action: Action; text: string }) {
  const ids = alerts.map(({ id }) => id);
  return (
    <ActionButton
      action={action}
      call={(options) => api.alerts.acknowledgeAlerts({ ids }, options)}
    >
      {text}
    </ActionButton>
  );
}

function AlertCard({ alert, action }: { alert: Alert; action?: Action }): VNode | null {
  const { event, acknowledgedMs, acknowledgedBy, resolvedMs, deliveredMs, deliveryError } = alert;
  if (!event) return null;
  const { regressions, failures, run, schedule, agent } = event;
  const details = event.summary.split("\n").slice(1);
  const listed = regressions.length + failures.length;
  return (
    <article class="card alert">
      <header>
        <h2>
          <Badge word={resolvedMs === undefined ? event.kind : "resolved"} />{" "}
          <WithCode text={headlineOf(event.summary)} />
        </h2>
        {action && acknowledgedMs === undefined && (
          <Acknowledge alerts={[alert]} action={action} text="Acknowledge" />
        )}
      </header>
      {regressions.length > 0 && (
        <Table
          columns="<<>>><"
          head={["Case", "Metric", "Before", "Now", "Change", "What differs"]}
          rows={regressions.map(regressionRow)}
        />
      )}
      {failures.length > 0 && (
        <Table columns="<<" head={["Job", "Reason"]} rows={failures.map(failureRow)} />
      )}
      {listed === 0 && details.length > 0 && <p class="lines">{details.join("\n")}</p>}
      {listed > 0 && event.total > listed && <p class="quiet">And {event.total - listed} more.</p>}
      {deliveryError && deliveredMs === undefined && (
        <div class="notice doubt">The notification was not delivered: {deliveryError}</div>
      )}
      <footer class="small">
        <span class="quiet">
          {joined([
            time(alert.createdMs),
            resolvedMs !== undefined && `resolved ${time(resolvedMs)}`,
            acknowledgedMs !== undefined &&
              joined([`acknowledged ${time(acknowledgedMs)}`, acknowledgedBy], " by "),
          ])}
        </span>
        {run && <a href={href("run", { run })}>Run {run}</a>}
        {schedule && <a href={href("schedule", { name: schedule })}>Schedule {schedule}</a>}
        {agent && <a href={href("fleet", { search: agent })}>Machine {agent}</a>}
      </footer>
    </article>
  );
}

function regressionRow(regression: Regression) {
  const { job, referenceJob, metric, interval, changes } = regression;
  return [
    <>
      <a href={href("result", { job })}>{joined([regression.agent, regression.engineLabel])}</a>
      <small class="quiet">{joined([regression.model, regression.workload])}</small>
    </>,
    <MetricName metric={metric} />,
    <Amount metric={metric} value={regression.referenceValue} />,
    <Amount metric={metric} value={regression.value} />,
    interval && <Change ratio={interval.estimate} interval={interval} />,
    <>
      {changes.join("; ") || "nothing that Regatta records"}
      <small class="unsaved">
        <a href={href("pair", { a: referenceJob, b: job })}>Set side by side</a>
      </small>
    </>,
  ];
}

function failureRow({ job, agent, engineLabel, reason }: AlertFailure) {
  return [
    job ? (
      <a href={href("result", { job })}>{joined([agent, engineLabel]) || job}</a>
    ) : (
      "none started"
    ),
    <span class="lines">
      <WithCode text={reason} />
    </span>,
  ];
}
