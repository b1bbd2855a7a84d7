// The panels beside the overview's grid.

import type { ComponentChildren, VNode } from "preact";

import type { GetOverviewResponse } from "../../gen/regatta/v1/overview_service_pb";
import { api } from "../api";
import { ago } from "../format";
import { Card } from "../parts/layout";
import { Badge, WithCode } from "../parts/marks";
import { type Query, useQuery } from "../query";
import { href } from "../route";
import { jobCounts } from "../views/runs";
import { headlineOf } from "./alerts";

const SHOWN = 4;

export function OpenAlerts(): VNode {
  const query = useQuery([], (options) => api.alerts.listAlerts({}, options), { pollMs: 10_000 });
  const alerts = query.data?.alerts ?? [];
  return (
    <Panel
      title="Open alerts"
      query={query}
      none="No alert is open."
      more={alerts.length > SHOWN && <a href={href("alerts")}>All open alerts</a>}
      items={alerts.slice(0, SHOWN).map(({ id, event, createdMs, resolvedMs }) => (
        <li key={id}>
          <Badge word={resolvedMs === undefined ? (event?.kind ?? "") : "resolved"} />{" "}
          <span class="small quiet">{ago(resolvedMs ?? createdMs)}</span>
          <a href={href("alerts")}>{headlineOf(event?.summary ?? "")}</a>
        </li>
      ))}
    />
  );
}

export function Running(): VNode {
  const request = { pageSize: SHOWN + 1, filter: { status: "running" } };
  const query = useQuery([], (options) => api.runs.listRuns(request, options), { pollMs: 3_000 });
  const runs = query.data?.runs ?? [];
  return (
    <Panel
      title="Running now"
      query={query}
      none="Nothing is running."
      more={runs.length > SHOWN && <a href={href("runs", { status: "running" })}>All open runs</a>}
      items={runs.slice(0, SHOWN).map((summary) => {
        const { queued = 0, running = 0 } = summary.jobs;
        const total = Object.values(summary.jobs).reduce((sum, count) => sum + count, 0);
        return (
          <li key={summary.run}>
            <a href={href("run", { run: summary.run })}>{summary.name}</a>
            <small class="quiet">
              {jobCounts(summary)} · {ago(summary.createdMs)}
            </small>
            <progress value={total - queued - running} max={total} aria-label="Jobs that ended" />
          </li>
        );
      })}
    />
  );
}

export function Concerns({ overview }: { overview: GetOverviewResponse }): VNode {
  const { concerns, totalConcerns } = overview;
  const rest = totalConcerns - concerns.length;
  return (
    <Panel
      title="Needs attention"
      query={{ data: overview }}
      none="No machine needs attention."
      more={rest > 0 && <a href={href("fleet")}>{rest.toLocaleString("en")} more in the fleet</a>}
      items={concerns.map(({ agent, kind, detail, lastSeenMs }) => (
        <li class="concern">
          <a href={href("fleet", { search: agent })}>{agent}</a>
          <Badge word={kind} />
          <small class="quiet">
            {kind === "offline" ? `last seen ${ago(lastSeenMs)}` : <WithCode text={detail ?? ""} />}
          </small>
        </li>
      ))}
    />
  );
}

interface PanelProps {
  title: string;
  query: Query<unknown>;
  items: VNode[];
  none: string;
  more: ComponentChildren;
}

/** A panel never says that all is well unless its latest call succeeded. */
function Panel({ title, query, items, none, more }: PanelProps): VNode {
  const emptyText = query.data ? none : "Loading…";
  return (
    <Card title={title}>
      {query.error ? (
        <p class="quiet">Unknown, because the request failed.</p>
      ) : items.length > 0 ? (
        <ul class="panel">
          {items}
          {more && <li class="small">{more}</li>}
        </ul>
      ) : (
        <p class="quiet">{emptyText}</p>
      )}
    </Card>
  );
}
