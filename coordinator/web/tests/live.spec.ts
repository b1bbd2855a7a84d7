import { expect } from "@playwright/test";

import { checkAccessible } from "./accessible";
import { MARKUP, test } from "./lab";

test("a fleet's run is watched live, cancelled and run again", async ({ lab, page }) => {
  const flags = await (await lab.fleet()).flagsFor("submit");
  await page.goto(await lab.dashboard(flags));
  await page.getByRole("link", { name: "Fleet" }).click();
  const machine = page.getByRole("row", { name: /spark/ });
  await expect(machine).toContainText("idle");

  let release = lab.hold();
  await lab.run(`run ${lab.plan()} --detach ${flags}`);
  await machine.getByRole("link", { name: /round 1\/2/ }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(MARKUP);
  await expect(page.locator(".jobs > li").first()).toContainText("measuring 0 of 4");
  await checkAccessible(page);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Cancel" }).click();
  await expect(page.locator(".jobs .badge")).toHaveText([/cancelled/, /cancelled/]);
  release();

  release = lab.hold();
  await page.getByRole("button", { name: "Run again" }).click();
  await expect(page.getByText("0 of 4 rounds")).toBeVisible();
  release();
  await expect(page.locator(".jobs .badge")).toHaveText([/succeeded/, /succeeded/]);
  await expect(page.locator(".jobs > li").last()).toContainText("tok/s");

  await page.getByRole("link", { name: "Fleet" }).click();
  lab.children[1].kill("SIGKILL");
  await expect(machine).toContainText("offline");
  lab.children[0].kill("SIGKILL");
  await expect(page.getByRole("alert")).toContainText("may be out of date");
  await checkAccessible(page);
});

test("without a fleet, the page reruns on this machine and then leaves it free", async ({
  lab,
  page,
}) => {
  const first = JSON.parse(await lab.run(`run ${lab.plan()} --json`)).run;
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Runs", exact: true }).click();
  await page.getByRole("link", { name: MARKUP }).click();
  await page.getByRole("button", { name: "Run again" }).click();
  await expect(page).not.toHaveURL(new RegExp(first));
  await expect(page.getByText("2 succeeded")).toBeVisible();
  await lab.run("rerun");
  await page.getByRole("link", { name: "History" }).click();
  await expect(page.locator(".chart .mark")).toHaveCount(3);
});

test("seven tabs follow a run through a pause, a cancel and `regatta retry`", async ({
  lab,
  page,
  context,
}) => {
  const flags = await (await lab.fleet()).flagsFor("submit");
  const release = lab.hold();
  const run = await lab.run(`run ${lab.plan()} --detach ${flags}`);
  const url = await lab.dashboard(flags);
  await page.goto(url);
  await expect(page.getByRole("progressbar", { name: "Jobs that ended" })).toBeVisible();
  const tabs = [];
  for (let count = 0; count < 6; count++) {
    const tab = await context.newPage();
    await tab.goto(new URL(`#/run?run=${run}`, url).href);
    await expect(tab.locator(".jobs > li").first()).toContainText("measuring");
    tabs.push(tab);
  }

  await page.getByRole("link", { name: "Fleet" }).click();
  const machine = page.getByRole("row", { name: /spark/ });
  await lab.run("pause");
  await expect(machine).toContainText("pausing once the round ends");
  release();
  await expect(machine).toContainText("paused");
  await page.getByRole("link", { name: "Overview" }).click();
  await expect(page.locator(".concern")).toHaveText(/spark.*paused/);

  await lab.run(`cancel ${run} ${flags}`);
  for (const tab of tabs) await expect(tab.getByText("2 cancelled")).toBeVisible();
  await page.goto(new URL(`#/result?job=${run}-2`, url).href);
  await expect(page.locator(".heading .badge")).toContainText("cancelled");
  await lab.run("resume");
  await lab.run(`retry ${run} ${flags}`);
  for (const tab of tabs) await expect(tab.getByText("2 succeeded")).toBeVisible();
  await expect(page.locator(".heading .badge")).toContainText("succeeded");
});

test("an action says that nothing was done while the coordinator is away", async ({
  lab,
  page,
  context,
}) => {
  const flags = await (await lab.fleet()).flagsFor("submit");
  const { run: ended } = JSON.parse(await lab.run(`run ${lab.plan()} --json ${flags}`));
  lab.hold();
  const open = await lab.run(`run plan.toml --detach ${flags}`);
  const url = await lab.dashboard(flags);
  await page.goto(url);
  await page.goto(new URL(`#/run?run=${open}`, url).href);
  const other = await context.newPage();
  await other.goto(new URL(`#/run?run=${ended}`, url).href);
  const again = other.getByRole("button", { name: "Run again" });

  // A call that was sent may have arrived, so the page must not claim that nothing was done.
  await other.route("**/RepeatRun", (route) => route.abort(), { times: 1 });
  await again.click();
  await expect(other.getByRole("alert")).toContainText("may or may not have been done");

  lab.children[0].kill("SIGKILL");
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Cancel" }).click();
  await again.click();
  for (const tab of [page, other]) {
    const outcome = tab.getByRole("alert").filter({ hasText: "Nothing was done" });
    await expect(outcome).toBeVisible();
    await expect(outcome).not.toContainText("Trying again");
  }
});

test("a long failure reason is shown whole", async ({ lab, page }) => {
  lab.refuseEvery = 1;
  lab.refusal = JSON.stringify({ error: { message: "The server is out of memory. ".repeat(30) } });
  await expect(lab.run(`run ${lab.plan()}`)).rejects.toThrow();
  const { run, results } = JSON.parse(await lab.run("show --json").catch(({ stdout }) => stdout));
  const url = await lab.dashboard();
  await page.goto(url);
  await page.setViewportSize({ width: 320, height: 600 });
  await page.goto(new URL(`#/run?run=${run}`, url).href);
  const reason = page.locator(".reason").first();
  await expect(reason).toHaveText(results[0].reason);
  const [shown, whole] = await reason.evaluate((box) => [box.clientHeight, box.scrollHeight]);
  expect(shown).toBeGreaterThan(100);
  expect(shown).toBe(whole);
});
