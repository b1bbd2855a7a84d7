import { expect } from "@playwright/test";

import { checkAccessible } from "./accessible";
import { MARKUP, test } from "./lab";

test("the overview shows one workload's best results, and a gap fills itself", async ({
  lab,
  page,
}) => {
  const { flagsFor, addAgent } = await lab.fleet();
  const flags = await flagsFor("submit");
  const url = await lab.dashboard(flags);
  await page.goto(url);
  await expect(page.getByText("A machine has joined")).toBeVisible();
  await checkAccessible(page);

  const { results } = JSON.parse(
    await lab.run(`run ${lab.plan("concurrency = [2, 1]")} --json ${flags}`),
  );
  const quick = results[3];
  await addAgent("ember");
  await page.reload();
  await page.getByLabel("Workload").selectOption(quick.workload_digest);
  const spark = page.getByRole("row", { name: /spark/ });
  await expect(spark).toContainText(`${quick.metrics.decode_tok_s.p50.toPrecision(3)} tok/s`);
  await expect(spark).toContainText("quick");
  await expect(page.locator(".share")).toHaveCount(0);
  await checkAccessible(page);

  await page.getByRole("link", { name: `Measure ${MARKUP} on ember` }).press("Enter");
  await expect(page.getByRole("row", { name: /ember/ })).toHaveText([/quick/]);
  await checkAccessible(page);
  await page.getByRole("button", { name: "Start 1 job" }).press("Enter");
  await expect(page.getByText("1 succeeded")).toBeVisible();

  // The tab returns to the workload that was chosen. The other workload still has its gap.
  await page.getByRole("link", { name: "Overview" }).click();
  await expect(page.getByLabel("Workload")).toHaveValue(quick.workload_digest);
  await expect(page.locator(".cell .value")).toHaveCount(2);
  await expect(page.locator(".share")).toHaveCount(2);
  await page.getByLabel("Workload").selectOption(results[0].workload_digest);
  await expect(page.locator(".cell .value")).toHaveCount(1);
  await expect(page.getByRole("link", { name: /^Measure/ })).toHaveCount(1);

  lab.children.at(-1)?.kill("SIGKILL");
  await page.getByRole("link", { name: /^Measure/ }).click();
  await expect(page.getByText("ember is offline")).toBeVisible();
  await page.goBack();

  // A long label wraps in its menu.
  await page.setViewportSize({ width: 320, height: 600 });
  const menu = page.locator(".select").first();
  await expect(menu).toHaveAttribute("data-chosen", /2 at a time.*1\smachine/);
  expect(await menu.evaluate((box) => box.scrollWidth - box.clientWidth)).toBe(0);
  expect((await menu.boundingBox())?.height).toBeGreaterThan(50);
});

test("runs are tagged, noted and found, and a link out keeps the filters", async ({
  lab,
  page,
}) => {
  await lab.run(`run ${lab.plan()} --set name=first --set rounds=1`);
  await lab.run("run plan.toml --set name=second --set rounds=1");
  await page.goto(await lab.dashboard());
  const runsTab = page.getByRole("link", { name: "Runs", exact: true });
  await runsTab.click();
  await page.getByRole("link", { name: "first" }).click();
  await page.getByLabel("Add a tag").fill("driver-580, keep");
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Remove the tag keep" }).click();
  await expect(page.locator(".tag a")).toHaveText(["driver-580"]);
  await page.getByRole("button", { name: "Add a note" }).click();
  await page.getByLabel("Note", { exact: true }).fill(`New fans ${MARKUP}`);
  await page.getByRole("button", { name: "Save the note" }).click();
  await expect(page.locator(".note")).toHaveText(`New fans ${MARKUP}`);
  const [stored] = JSON.parse(await lab.run("runs --json --tag driver-580")).runs;
  expect(stored.note).toBe(`New fans ${MARKUP}`);

  await runsTab.click();
  const names = page.locator("a.name");
  await expect(names).toHaveText(["second", "first"]);
  await checkAccessible(page);
  await page.getByLabel("Search").fill("FANS");
  await expect(names).toHaveText(["first"]);
  for (const comeBack of [() => page.goBack(), () => runsTab.click()]) {
    await names.click();
    await expect(page.getByRole("heading", { level: 1 })).toHaveText("first");
    await comeBack();
    await expect(page.getByLabel("Search")).toHaveValue("FANS");
    await expect(names).toHaveText(["first"]);
  }

  const today = new Date().toLocaleDateString("sv");
  for (const [label, passes, fails] of [
    ["Tags", "driver-580", "keep"],
    ["Machine", "local", "spark"],
    ["Model", MARKUP, "other"],
    ["From", today, "2999-01-01"],
    ["To", today, "2001-01-01"],
  ]) {
    await page.getByLabel(label, { exact: true }).fill(fails);
    await expect(page.getByText("No run matches")).toBeVisible();
    await page.getByLabel(label, { exact: true }).fill(passes);
    await expect(names).toHaveText(["first"]);
  }
  await page.getByLabel("Status").selectOption("failed");
  await expect(page.getByText("No run matches")).toBeVisible();
  await page.getByRole("link", { name: "Clear the filters" }).click();
  await expect(names).toHaveCount(2);
  await expect(page.getByLabel("Search")).toHaveValue("");
});

test("an imported cell says at which load it was measured", async ({ lab, page }) => {
  const csv = `hardware,model,engine,workload,concurrency,decode_tok_s
    box,small,e,chat,1,90\nbox,large,e,chat,16,20`;
  await lab.run(`import ${lab.write("loads.csv", csv)}`);
  await page.goto(await lab.dashboard());
  await expect(page.locator("td[data-label=small]")).toContainText("at 1 stream");
  await expect(page.locator("td[data-label=large]")).toContainText("at 16 streams");
});
