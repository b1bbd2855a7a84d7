// What a page that starts work shows to a token that may not.

import type { VNode } from "preact";

import { Empty } from "../parts/states";

export function OnlyReads(): VNode {
  return (
    <Empty title="This token can only read" command="regatta token create --role submit">
      To start runs, use a token with the role <code>submit</code>.
    </Empty>
  );
}
