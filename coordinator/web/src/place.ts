// Keeps the user's place when they follow a link: each tab's filters, and the scroll position.

import { useEffect } from "preact/hooks";

import { type Route, href } from "./route";

const KEY_PREFIX = "regatta-view-";
/** How long a view may take to grow tall enough for its old scroll position. */
const RESTORE_MS = 2_000;

/** The link to a view as the user left it. From the view itself, the link clears its filters. */
export function lastHref(view: string, current: Route): string {
  const remembered = view !== current.view && sessionStorage.getItem(KEY_PREFIX + view);
  return remembered || href(view);
}

export function usePlace({ view, params }: Route): void {
  const link = href(view, params);
  useEffect(() => sessionStorage.setItem(KEY_PREFIX + view, link), [link]);

  useEffect(() => {
    const remember = () => history.replaceState(scrollY, "");
    addEventListener("click", remember, true);
    return () => removeEventListener("click", remember, true);
  }, []);

  // The browser would restore the position itself, but before the view's data has arrived.
  useEffect(() => {
    const top = Number(history.state);
    scrollTo(0, top);
    const growth = new ResizeObserver(() => {
      scrollTo(0, top);
      if (scrollY >= top - 1) growth.disconnect();
    });
    if (top > 0) growth.observe(document.body);
    const timer = setTimeout(() => growth.disconnect(), RESTORE_MS);
    return () => {
      growth.disconnect();
      clearTimeout(timer);
    };
  }, [view, params.page]);
}
