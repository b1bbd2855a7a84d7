// Checks that a view can be used with a screen reader, with a keyboard and on a phone.

import { AxeBuilder } from "@axe-core/playwright";
import { type Page, expect } from "@playwright/test";

const CONTROLS = "a[href], button, input, select, textarea, summary, [tabindex='0']";
/** A field for a date or a time takes several presses of Tab, and so does leaving the page. */
const SPARE_PRESSES = 16;

/** Checks the page dark on a phone, where it must not scroll sideways, and light on a desktop. */
export async function checkAccessible(page: Page): Promise<void> {
  const size = page.viewportSize();
  for (const [width, colorScheme] of [
    [360, "dark"],
    [1280, "light"],
  ] as const) {
    await page.setViewportSize({ width, height: 720 });
    await page.emulateMedia({ colorScheme });
    // Legacy mode opens no second page, which makes the check much quicker.
    const axe = new AxeBuilder({ page }).setLegacyMode();
    const { violations } = await axe.options({ resultTypes: ["violations"] }).analyze();
    const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
    expect(found, `${width} px, ${colorScheme}`).toEqual([]);
    expect(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth)).toBe(0);
  }
  await checkKeyboard(page);
  if (size) await page.setViewportSize(size);
}

/** Tab must reach every control, and each must show that it has the focus. */
async function checkKeyboard(page: Page): Promise<void> {
  const unreached = await page.evaluateHandle((selector) => {
    const all = [...document.querySelectorAll<HTMLElement>(selector)];
    const controls = new Set(
      all.filter((one) => one.checkVisibility() && !one.matches(":disabled")),
    );
    all[0].focus();
    controls.delete(all[0]);
    addEventListener("focusin", ({ target }) => {
      const control = target as HTMLElement;
      const { outlineStyle } = getComputedStyle(control.closest(".select") ?? control);
      if (outlineStyle !== "none") controls.delete(control);
    });
    return controls;
  }, CONTROLS);
  const presses = SPARE_PRESSES + (await unreached.evaluate((controls) => controls.size));
  const remaining = () =>
    unreached.evaluate((controls) =>
      [...controls].filter((one) => one.isConnected).map((one) => one.outerHTML),
    );
  for (let press = 0; press < presses; press++) {
    await page.keyboard.press("Tab");
    if (press >= presses - SPARE_PRESSES - 1 && !(await remaining()).length) break;
  }
  expect(await remaining(), "controls that Tab did not reach").toEqual([]);
}
