// The frame around every view: the navigation, the theme menu and the check of the token.

import { Code } from "@connectrpc/connect";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { access, api, setToken, token } from "./api";
import { Alerts } from "./lab/alerts";
import { Overview } from "./lab/overview";
import { Schedule, Schedules } from "./lab/schedules";
import { Heading } from "./parts/layout";
import { Await, Empty } from "./parts/states";
import { lastHref, usePlace } from "./place";
import { useQuery } from "./query";
import { type ViewProps, href, useRoute } from "./route";
import { HOLDS_TOKEN, SignIn } from "./sign-in";
import { Gap } from "./start/gap";
import { Start } from "./start/start";
import { Compare } from "./views/compare";
import { Fleet } from "./views/fleet";
import { History } from "./views/history";
import { Pair } from "./views/pair";
import { Result } from "./views/result";
import { Run } from "./views/run";
import { Runs } from "./views/runs";
import { Studies } from "./views/studies";

type View = (props: ViewProps) => VNode;

/** Each view, with the tab that it belongs to. */
const VIEWS = new Map<string, [tab: string, view: View]>([
  ["overview", ["Overview", Overview]],
  ["gap", ["Overview", Gap]],
  ["compare", ["Compare", Compare]],
  ["pair", ["Compare", Pair]],
  ["runs", ["Runs", Runs]],
  ["run", ["Runs", Run]],
  ["start", ["Runs", Start]],
  ["result", ["Runs", Result]],
  ["history", ["History", History]],
  ["studies", ["Studies", Studies]],
  ["tuning", ["Studies", Studies]],
  ["fleet", ["Fleet", Fleet]],
  ["schedules", ["Schedules", Schedules]],
  ["schedule", ["Schedules", Schedule]],
  ["alerts", ["Alerts", Alerts]],
]);
const TABS = ["Overview", "Compare", "Runs", "History", "Studies", "Fleet"];
/** Only a coordinator that keeps running can fire schedules and raise alerts. */
const FLEET_TABS = ["Schedules", "Alerts"];
const THEME_KEY = "regatta-theme";

export function Shell(): VNode {
  const route = useRoute();
  const { view, params } = route;
  const [checks, setChecks] = useState(0);
  const checkAgain = () => setChecks((count) => count + 1);
  useEffect(() => {
    access.addEventListener("refused", checkAgain);
    return () => access.removeEventListener("refused", checkAgain);
  }, []);
  const caller = useQuery([token()], (options) => api.fleet.getCaller({}, options), {
    pollMs: 30_000,
    refresh: checks,
  });
  const { error } = caller;
  const isRefused = error && [Code.Unauthenticated, Code.PermissionDenied].includes(error.code);
  const accepted = isRefused ? undefined : caller.data;
  const maySubmit = accepted !== undefined && accepted.role !== "read";
  const signIn = (value: string | null) => {
    setToken(value);
    checkAgain();
  };

  const [tab, CurrentView] = VIEWS.get(view) ?? ["", NoSuchPage];
  const main = useRef<HTMLElement>(null);
  usePlace(route);
  useEffect(() => main.current?.focus({ preventScroll: true }), [view, params.page]);
  return (
    <>
      <header class="top">
        <a class="brand" href={href("overview")}>
          <svg viewBox="0 0 24 24" width={22} height={22} aria-hidden="true">
            <path d="M13 2v14h8zM11 6v10H4zM3 18h18l-3 4H6z" />
          </svg>
          Regatta
        </a>
        <nav aria-label="Views">
          {accepted &&
            [...TABS, ...(accepted.local ? [] : FLEET_TABS)].map((name) => (
              <a
                href={lastHref(name.toLowerCase(), route)}
                aria-current={name === tab ? "page" : undefined}
              >
                {name}
              </a>
            ))}
        </nav>
        <Theme />
        {accepted && HOLDS_TOKEN && <button onClick={() => signIn(null)}>Sign out</button>}
        {maySubmit && (
          <a class="button primary" href={href("start")}>
            New run
          </a>
        )}
      </header>
      <main ref={main} tabIndex={-1}>
        {isRefused ? (
          <SignIn refusal={error} onToken={signIn} />
        ) : (
          // Once a view is shown, its own calls say whether the coordinator is away.
          <Await query={accepted ? { data: accepted } : caller}>
            {({ local }) => (
              <CurrentView key={view} params={params} maySubmit={maySubmit} isLocal={local} />
            )}
          </Await>
        )}
      </main>
    </>
  );
}

function NoSuchPage(): VNode {
  return (
    <>
      <Heading title="Not found" />
      <Empty title="There is no such page">Choose a page above.</Empty>
    </>
  );
}

function Theme(): VNode {
  const [theme, setTheme] = useState(localStorage.getItem(THEME_KEY) ?? "system");
  useEffect(() => {
    localStorage.setItem(THEME_KEY, theme);
    document.documentElement.dataset.theme = theme;
  }, [theme]);
  return (
    <select
      aria-label="Theme"
      value={theme}
      onChange={(event) => setTheme(event.currentTarget.value)}
    >
      <option value="system">Auto</option>
      <option value="light">Light</option>
      <option value="dark">Dark</option>
    </select>
  );
}
