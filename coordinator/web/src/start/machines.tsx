// Chooses the machines of a plan.

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { api } from "../api";
import { describe, stateOf } from "../lab/machine";
import { Badge } from "../parts/marks";
import { Await } from "../parts/states";
import { useQuery } from "../query";

/** A fleet with more machines than this gets a search. */
const FEW = 6;

interface Props {
  /** The plan's selectors: names, labels or probed facts. */
  selectors: string[];
  onChoose: (selectors: string[]) => void;
}

export function Machines({ selectors, onChoose }: Props): VNode {
  const [search, setSearch] = useState("");
  // A box is ticked at once, although the plan's text follows a moment later.
  const [chosen, setChosen] = useState(selectors);
  useEffect(() => setChosen(selectors), [selectors]);
  const query = useQuery([], (options) => api.fleet.listAgents({ search }, options), {
    pollMs: 10_000,
    refresh: search,
  });
  const checkbox = (selector: string) => {
    const isChosen = chosen.includes(selector);
    const toggle = () => {
      const next = isChosen ? chosen.filter((other) => other !== selector) : [...chosen, selector];
      setChosen(next);
      onChoose(next);
    };
    return <input type="checkbox" checked={isChosen} onChange={toggle} />;
  };
  return (
    <fieldset class="field">
      <legend>Machines</legend>
      <Await query={query}>
        {({ agents, total, nextPageToken }) => (
          <>
            {total > FEW && (
              <input
                type="search"
                aria-label="Find a machine"
                placeholder="Find a machine"
                onInput={(event) => setSearch(event.currentTarget.value)}
              />
            )}
            <div class="machines">
              {chosen
                .filter((selector) => !agents.some(({ agent }) => agent?.name === selector))
                .map((selector) => (
                  <label key={selector}>
                    {checkbox(selector)}
                    <code>{selector}</code>
                  </label>
                ))}
              {agents.map(
                (status) =>
                  status.agent && (
                    <label key={status.agent.name}>
                      {checkbox(status.agent.name)}
                      <div>
                        {status.agent.name}
                        <small class="quiet">
                          {status.agent.hardware && describe(status.agent.hardware)[0]}
                        </small>
                      </div>
                      <Badge word={stateOf(status)[0]} />
                    </label>
                  ),
              )}
            </div>
            <small class="quiet">
              {total === 0
                ? "No machine has joined."
                : "With none ticked, every machine that is online runs the plan."}
              {nextPageToken && " Search to find more."}
            </small>
          </>
        )}
      </Await>
    </fieldset>
  );
}
