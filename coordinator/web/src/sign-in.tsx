// What the page shows when its token or key is refused.

import type { ConnectError } from "@connectrpc/connect";
import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { token } from "./api";
import { WithCode } from "./parts/marks";

/** False under `regatta dashboard`, which keeps the token and gives the page a key. */
export const HOLDS_TOKEN = location.protocol === "https:";

interface Props {
  refusal: ConnectError;
  onToken: (token: string) => void;
}

export function SignIn({ refusal, onToken }: Props): VNode {
  const [text, setText] = useState("");
  const reason = (
    <div class="notice bad" role="alert">
      <WithCode text={refusal.rawMessage} />
    </div>
  );
  if (refusal.metadata.has("regatta-wrong-key")) {
    return (
      <div class="card empty">
        <h1>The URL's key is missing or wrong</h1>
        <p>
          Open the whole URL that <code>regatta dashboard</code> printed. The key in the URL changes
          each time the command starts.
        </p>
      </div>
    );
  }
  if (!HOLDS_TOKEN) {
    return (
      <div class="card empty">
        <h1>The coordinator refuses the token</h1>
        {reason}
        <p>Stop the command, and start it again with a new token.</p>
        <pre>regatta dashboard --token TOKEN</pre>
      </div>
    );
  }
  const submit = (event: Event) => {
    event.preventDefault();
    onToken(text);
  };
  return (
    <form class="card empty" onSubmit={submit}>
      <h1>Sign in</h1>
      <p>
        Paste a token from <code>regatta token create --role read</code>, or with the role{" "}
        <code>submit</code> to start runs. This browser stores the token.
      </p>
      {token() && reason}
      <div class="actions">
        <input
          type="password"
          aria-label="Token"
          autocomplete="off"
          required
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <button class="primary">Sign in</button>
      </div>
    </form>
  );
}
