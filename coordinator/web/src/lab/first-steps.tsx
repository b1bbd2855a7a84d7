// What the overview shows until there is a result.

import type { VNode } from "preact";

import { HOLDS_TOKEN } from "../sign-in";
import { type ViewProps, href } from "../route";

export function FirstSteps({
  hasMachines,
  isLocal,
  maySubmit,
}: ViewProps & { hasMachines: boolean }): VNode {
  const coordinator = HOLDS_TOKEN ? location.host : "HOST:PORT";
  return (
    <section class="card first-steps">
      <h2>No results yet</h2>
      <p class="quiet">This page will show which machine and engine run each model best.</p>
      <ol>
        {!isLocal && (
          <li class={hasMachines ? "done" : undefined}>
            <h3>{hasMachines ? "A machine has joined" : "Add a machine"}</h3>
            <p>Make a token where the coordinator runs, and start an agent on each machine.</p>
            <pre>
              {`regatta token create --role agent\nregatta agent --coordinator ${coordinator} --token TOKEN`}
            </pre>
          </li>
        )}
        <li>
          <h3>Run a first benchmark</h3>
          <p>The quickstart compares llama.cpp with Ollama on a small model. It needs no GPU.</p>
          {maySubmit ? (
            <a class="button primary" href={href("start", { plan: "quickstart" })}>
              Set up the quickstart
            </a>
          ) : (
            <pre>regatta quickstart</pre>
          )}
        </li>
        <li>
          <h3>Bring what you have measured before</h3>
          <p>Regatta reads the result files of llama-bench, vLLM, SGLang and other tools.</p>
          <pre>regatta import llama-bench.json</pre>
        </li>
      </ol>
    </section>
  );
}
