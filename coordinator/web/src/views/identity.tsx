// What exactly ran, and how to run it again.

import type { VNode } from "preact";

import type { JobResult } from "../../gen/regatta/v1/result_pb";
import { Card } from "../parts/layout";
import { type Fact, facts, settings } from "./facts";

export function Identity({ result }: { result: JobResult }): VNode {
  const { engineFacts: engine, imported, replies } = result;
  const all: Fact[] = [
    ["Job", result.job],
    ...facts(result),
    ...settings(result).map(([group, values]): Fact => [
      group,
      values.map((pair) => pair.join("=")).join(" "),
    ]),
  ];
  return (
    <>
      <Card title="What ran">
        <dl class="facts">
          {all.map(
            ([label, value]) =>
              value && (
                <>
                  <dt>{label}</dt>
                  <dd>{value}</dd>
                </>
              ),
          )}
        </dl>
        {!imported && (
          <>
            <h3>To repeat this run</h3>
            <pre>regatta rerun {result.run}</pre>
          </>
        )}
        {engine?.command && (
          <>
            <h3>How the engine was started</h3>
            <pre>{engine.command}</pre>
          </>
        )}
      </Card>
      {replies.length > 0 && (
        <details class="card">
          <summary>What the model wrote</summary>
          {replies.map((reply) => (
            <>
              <h3>Request {reply.request}</h3>
              <pre class="quiet">{reply.prompt}</pre>
              <pre>{reply.text}</pre>
            </>
          ))}
        </details>
      )}
    </>
  );
}
