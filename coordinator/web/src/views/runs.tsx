// The list of runs, with its search and filters.

import type { VNode } from "preact";

import type { RunSummary } from "../../gen/regatta/v1/run_service_pb";
import { api } from "../api";
import { time } from "../format";
import { splitTags } from "../lab/annotations";
import { Filter } from "../parts/inputs";
import { Choice, Heading, Pager, Table } from "../parts/layout";
import { Badge } from "../parts/marks";
import { Await, Empty } from "../parts/states";
import { useQuery } from "../query";
import { type Params, type ViewProps, href, refine } from "../route";

const STATUSES = ["running", "succeeded", "failed", "cancelled"];
const FILTERS = ["search", "status", "tags", "agent", "model", "since", "until"];

export function jobCounts({ jobs }: RunSummary): string {
  return Object.entries(jobs)
    .map(([status, count]) => `${count} ${status}`)
    .join(", ");
}

export function Runs({ params }: ViewProps): VNode {
  const request = { pageSize: 25, pageToken: params.page, filter: filterOf(params) };
  const query = useQuery([], (options) => api.runs.listRuns(request, options), {
    pollMs: 3_000,
    refresh: params,
  });
  const isFiltered = FILTERS.some((name) => params[name]);
  const withTag = (tag: string) => {
    const tags = [...new Set([...splitTags(params.tags), tag])].join(" ");
    return href("runs", { ...params, page: undefined, tags });
  };
  const row = (summary: RunSummary) => [
    <>
      <a class="name" href={href("run", { run: summary.run })}>
        {summary.name}
      </a>
      {summary.note && <small class="quiet">{excerpt(summary.note)}</small>}
    </>,
    summary.tags.length > 0 && (
      <div class="tags">
        {summary.tags.map((tag) => (
          <>
            <a class="tag" href={withTag(tag)}>
              {tag}
            </a>{" "}
          </>
        ))}
      </div>
    ),
    <code>{summary.run}</code>,
    <Badge word={summary.status} />,
    jobCounts(summary),
    time(summary.createdMs),
  ];
  return (
    <>
      <Heading title="Runs" note="Newest first.">
        {isFiltered && (
          <a class="button" href={href("runs")}>
            Clear the filters
          </a>
        )}
      </Heading>
      <Filters params={params} />
      <Await query={query}>
        {({ runs, nextPageToken }) =>
          runs.length || params.page ? (
            <div class="card">
              <Table
                columns="<<<<<>"
                head={["Name", "Tags", "Run", "Status", "Jobs", "Submitted"]}
                rows={runs.map(row)}
              />
              <Pager view="runs" params={params} next={nextPageToken} />
            </div>
          ) : isFiltered ? (
            <Empty title="No run matches">
              A tag, a machine and a model must be given by their whole names.
            </Empty>
          ) : (
            <Empty title="No runs yet" command="regatta quickstart">
              A run appears here as soon as it starts.
            </Empty>
          )
        }
      </Await>
    </>
  );
}

function Filters({ params }: { params: Params }): VNode {
  return (
    <search class="filters">
      <Filter
        label="Search"
        param="search"
        value={params.search}
        placeholder="Name, id, tag or note"
      />
      <Choice
        label="Status"
        value={params.status ?? ""}
        options={[["", "any"], ...STATUSES.map((status): [string, string] => [status, status])]}
        onChoose={(status) => refine({ status })}
      />
      <Filter label="Tags" param="tags" value={params.tags} />
      <Filter label="Machine" param="agent" value={params.agent} />
      <Filter label="Model" param="model" value={params.model} />
      <Filter label="From" param="since" value={params.since} type="date" />
      <Filter label="To" param="until" value={params.until} type="date" />
    </search>
  );
}

function filterOf({ search, status, tags, agent, model, since, until }: Params) {
  return {
    search,
    status,
    tags: splitTags(tags),
    agent,
    model,
    sinceMs: midnight(since, 0),
    beforeMs: midnight(until, 1),
  };
}

/** The start of the day that is `daysLater` after a date, in the browser's time zone. */
function midnight(date: string | undefined, daysLater: number): bigint | undefined {
  const day = new Date(`${date ?? ""}T00:00`);
  const ms = day.setDate(day.getDate() + daysLater);
  return Number.isNaN(ms) ? undefined : BigInt(ms);
}

/** The start of a note. The run's page has all of it. */
function excerpt(note: string): string {
  const [start = ""] = /^.{0,120}/u.exec(note) ?? [];
  return start === note ? note : `${start}…`;
}
