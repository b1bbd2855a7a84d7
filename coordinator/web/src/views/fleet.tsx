// The list of agents and what each is doing.

import type { ComponentChildren, VNode } from "preact";

import type { AgentStatus } from "../../gen/regatta/v1/fleet_service_pb";
import { api } from "../api";
import { ago, counted, joined, pairs } from "../format";
import { describe, stateOf } from "../lab/machine";
import { Filter } from "../parts/inputs";
import { Heading, Pager, Table } from "../parts/layout";
import { Badge, Phase, WithCode } from "../parts/marks";
import { Await, Empty } from "../parts/states";
import { useQuery } from "../query";
import { type ViewProps, href } from "../route";

export function Fleet({ params, isLocal }: ViewProps): VNode {
  const request = { pageToken: params.page, search: params.search };
  const query = useQuery([], (options) => api.fleet.listAgents(request, options), {
    pollMs: 2_000,
    refresh: request,
  });
  const { data } = query;
  return (
    <>
      <Heading
        title="Fleet"
        note={
          data &&
          !isLocal &&
          `${data.online.toLocaleString("en")} of ${counted(data.total, "machine")} online. This page refreshes every two seconds.`
        }
      >
        <Filter label="Find a machine" param="search" value={params.search} />
      </Heading>
      <Await query={query}>
        {({ agents, total, nextPageToken }) =>
          total === 0 ? (
            <Empty
              title="No machine has joined"
              command="regatta agent --coordinator HOST:PORT --token TOKEN"
            >
              Start an agent on each machine. Without a fleet, this machine appears once it has run
              something.
            </Empty>
          ) : (
            <div class="card">
              <Table
                columns="<<<<>"
                head={["Machine", "State", "Hardware", "Current job", "Last contact"]}
                rows={agents.map((status) =>
                  row(status, isLocal && status.agent?.name === "local"),
                )}
              />
              {agents.length === 0 && <p class="quiet">No machine's name contains that text.</p>}
              <Pager view="fleet" params={params} next={nextPageToken} />
            </div>
          )
        }
      </Await>
    </>
  );
}

function row(status: AgentStatus, isLocal: boolean): ComponentChildren[] {
  const { agent, online, run, task, progress, lastSeenMs } = status;
  const hardware = agent?.hardware;
  const [mainHardware, ...otherHardware] = hardware ? describe(hardware) : [];
  const [state, detail] = isLocal && !online ? ["idle", "starts with each run"] : stateOf(status);
  return [
    <>
      <a class="name" href={href("runs", { agent: agent?.name })}>
        {agent?.name}
      </a>
      <small class="quiet">{pairs(agent?.labels)}</small>
    </>,
    <>
      <Badge word={state} /> {detail && <small class="quiet">{detail}</small>}
    </>,
    hardware && (
      <>
        {mainHardware}
        <small class="quiet">
          {joined([
            ...otherHardware,
            hardware.osVersion ?? hardware.os,
            `Regatta ${agent.version}`,
          ])}
        </small>
        {Object.values(hardware.notes).map((note) => (
          <small class="doubt toned">
            ⚠ <WithCode text={note} />
          </small>
        ))}
      </>
    ),
    run && (
      <>
        <a href={href("run", { run })}>{task}</a>
        <Phase progress={progress} />
      </>
    ),
    ago(lastSeenMs),
  ];
}
