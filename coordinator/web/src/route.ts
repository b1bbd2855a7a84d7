// A view's whole state is in the URL's fragment, so a link reproduces it: #/result?job=3f9a-1.

import { useEffect, useState } from "preact/hooks";

import { setToken } from "./api";

export type Params = Record<string, string | undefined>;

export interface Route {
  view: string;
  params: Params;
}

export interface ViewProps {
  params: Params;
  /** Whether the token may start and change things. */
  maySubmit: boolean;
  /** Whether there is no fleet, so that runs use the machine that serves the page. */
  isLocal: boolean;
}

const FIRST_VIEW = "overview";

export function href(view: string, params: Params = {}): string {
  const given = Object.entries(params).flatMap(([key, value]) => (value ? [[key, value]] : []));
  return `#/${view}${given.length ? "?" : ""}${new URLSearchParams(given).toString()}`;
}

export function go(view: string, params?: Params): void {
  location.hash = href(view, params);
}

/** Changes a view's filters and returns to its first page. Back then leaves the view at once. */
export function refine(changes: Params): void {
  const { view, params } = read();
  location.replace(href(view, { ...params, page: undefined, ...changes }));
}

function read(): Route {
  // `regatta dashboard` prints a URL with a key. Remove the key, so that a copied link omits it.
  const key = /^#token=(.+)/.exec(location.hash)?.[1];
  if (key) {
    setToken(key);
    history.replaceState(null, "", href(FIRST_VIEW));
  }
  const [view, query] = location.hash.slice(2).split("?");
  return { view: view || FIRST_VIEW, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(read);
  useEffect(() => {
    const follow = () => setRoute(read());
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}
