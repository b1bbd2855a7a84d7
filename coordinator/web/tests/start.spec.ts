import { readFileSync } from "node:fs";
import { join } from "node:path";

import { expect } from "@playwright/test";

import { ListAlertsResponseSchema } from "../gen/regatta/v1/alert_service_pb";
import { checkAccessible } from "./accessible";
import { answer, test } from "./lab";

test("a plan's mistakes are marked in place, and it runs on this machine", async ({
  lab,
  page,
}) => {
  const plan = `# Größe 🚤\n${readFileSync(join(lab.folder, lab.plan()), "utf8")}`;
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Set up the quickstart" }).click();
  const editor = page.getByLabel("The plan in TOML");
  await expect(editor).toHaveValue(/kind = "ollama"/);
  await page.getByLabel("Use another model").fill("missing.gguf");
  await page.getByRole("button", { name: "Preview" }).click();
  await expect(page.locator("mark")).toHaveText('"missing.gguf"');

  await editor.fill(plan.replace("requests", "reqests"));
  await expect(page.locator("mark")).toHaveText("reqests");
  await expect(editor).toHaveAccessibleDescription(/Line 18.*requests/);
  await checkAccessible(page);
  await page.getByRole("button", { name: "Line 18" }).press("Enter");
  await page.keyboard.type("requests");
  await expect(editor).toHaveValue(plan);

  await page.getByRole("link", { name: "Fleet" }).click();
  await page.goBack();
  await expect(editor).toHaveValue(plan);
  await page.getByRole("button", { name: "Preview" }).click();
  await expect(page.getByRole("row", { name: /local/ })).toHaveText([/slow/, /quick/]);
  await expect(page.getByText("Nothing needs to be downloaded")).toBeVisible();

  // A preview of another text must not be started.
  await editor.fill(plan.replace("rounds = 2", "rounds = 1"));
  await expect(page.getByRole("button", { name: "Start" })).toHaveCount(0);
  await page.getByRole("button", { name: "Preview" }).click();
  await page.getByRole("button", { name: "Start 2 jobs" }).click();
  await expect(page.getByText("2 succeeded")).toBeVisible();
  expect(JSON.parse(await lab.run("show --json")).results[0].rounds).toBe(1);
});

test("an earlier plan becomes a schedule, whose failure is an alert", async ({ lab, page }) => {
  const { flagsFor, addAgent } = await lab.fleet();
  const flags = await flagsFor("submit --name ada");
  const { run } = JSON.parse(await lab.run(`run ${lab.plan()} --set rounds=1 --json ${flags}`));
  await addAgent("ember");
  await page.goto(await lab.dashboard(flags));
  await page.getByRole("link", { name: "Schedules" }).click();
  await page.getByRole("link", { name: "New schedule" }).click();
  await page.getByLabel("Plan", { exact: true }).selectOption(`run:${run}`);
  await expect(page.getByLabel("The plan in TOML")).toHaveValue(/openai/);
  await page.getByLabel("Use another model").fill("tiny");
  await page.getByRole("checkbox", { name: /ember/ }).check();
  await page.getByRole("button", { name: "Preview" }).click();
  await expect(page.getByRole("row", { name: /tiny/ })).toHaveText([/ember/, /ember/]);

  await page.getByLabel("Name").fill("nightly");
  await page.getByLabel("Repeat").selectOption("weekdays");
  await page.getByLabel("Time zone").fill("Europe/Atlantis");
  await page.getByRole("button", { name: "Add the schedule" }).click();
  await expect(page.getByRole("alert")).toHaveText(/Nothing was done.*Atlantis/);
  await checkAccessible(page);
  await page.getByLabel("Time zone").fill("Europe/Berlin");
  await page.keyboard.press("Enter");
  await expect(page.getByText("0 2 * * mon-fri (Europe/Berlin)")).toBeVisible();
  await page.getByRole("button", { name: "Pause" }).click();
  await expect(page.getByRole("button", { name: "Resume" })).toBeVisible();

  lab.refuseEvery = 1;
  await page.getByRole("button", { name: "Run now" }).click();
  await expect(page.getByText("2 failed")).toBeVisible();
  await expect.poll(() => lab.run(`alerts --json ${flags}`)).toContain("run_failed");
  await page.getByRole("link", { name: "Overview" }).click();
  await page
    .locator(".panel")
    .getByRole("link", { name: /nightly/ })
    .click();
  await expect(page.getByRole("row", { name: /ember/ })).toHaveCount(2);
  await checkAccessible(page);
  await page.getByRole("button", { name: "Acknowledge" }).click();
  await expect(page.getByText("No open alerts")).toBeVisible();
  await page.getByRole("link", { name: "All", exact: true }).click();
  await expect(page.getByText(/acknowledged .* by ada/)).toBeVisible();

  await page.getByRole("link", { name: "Schedules" }).click();
  await expect(page.getByRole("row", { name: /nightly/ })).toContainText("paused");
  await checkAccessible(page);
  await page.goBack();
  await page.getByRole("link", { name: "Schedule nightly" }).click();
  await expect(page.getByRole("row", { name: /started/ })).toBeVisible();
  await checkAccessible(page);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Remove" }).click();
  await expect(page.getByText("No schedules yet")).toBeVisible();
});

test("a regression's alert says what got worse, and what changed", async ({ lab, page }) => {
  const regression = {
    job: "7c1f52aa-1",
    referenceJob: "3f9a1c2e-1",
    agent: "spark",
    metric: "decode_tok_s",
    value: 80,
    referenceValue: 100,
    interval: { estimate: 0.8, low: 0.75, high: 0.85 },
    changes: ["engine 9222 to 9301"],
  };
  const summary = "Schedule nightly confirmed 1 regression:\n- spark";
  const event = { kind: "regression", summary, regressions: [regression], total: 1 };
  await answer(page, "AlertService/ListAlerts", ListAlertsResponseSchema, { alerts: [{ event }] });
  const url = await lab.dashboard();
  await page.goto(url);
  await page.goto(new URL("#/alerts", url).href);
  await expect(page.getByRole("heading", { level: 2 })).toHaveText(/confirmed 1 regression$/);
  await expect(page.getByRole("row", { name: /spark/ })).toContainText(
    "100 tok/s80.0 tok/s−20.0%−25.0% to −15.0%engine 9222 to 9301",
  );
  await expect(page.getByRole("link", { name: "Set side by side" })).toHaveAttribute(
    "href",
    "#/pair?a=3f9a1c2e-1&b=7c1f52aa-1",
  );
  await checkAccessible(page);
});
