import { mkdirSync, readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { join } from "node:path";

import { type Page, expect } from "@playwright/test";

import { checkAccessible } from "./accessible";
import { MARKUP, test } from "./lab";

async function openCompare(page: Page, dashboard: string): Promise<void> {
  await page.goto(dashboard);
  await page.getByRole("link", { name: "Compare", exact: true }).click();
}

test("a ranking has the CLI's figures, defines its terms, and keeps its state in the URL", async ({
  lab,
  page,
  context,
}) => {
  const { results } = JSON.parse(await lab.run(`run ${lab.plan("concurrency = [2, 1]")} --json`));
  await openCompare(page, await lab.dashboard());
  await page.getByLabel("Workload").selectOption(results[3].workload_digest);
  const rows = page.locator(".ranking > li");
  await expect(rows).toHaveText([/quick/, /slow/]);
  await expect(rows.first()).toContainText(
    `${results[3].metrics.decode_tok_s.p50.toPrecision(3)} tok/s`,
  );
  await expect(rows.first()).toContainText(MARKUP);
  await expect(page.getByText("This compares whole stacks.")).toBeVisible();
  await expect(page.locator(".chart .mark")).toHaveCount(4);
  await page.locator(".term", { hasText: "TTFT" }).focus();
  await expect(page.getByRole("tooltip")).toContainText("Time to first token");

  await expect(rows.last().locator(".badge")).toHaveText("baseline");
  await checkAccessible(page);

  await page.getByRole("link", { name: "use as baseline" }).click();
  const shared = await context.newPage();
  await shared.goto(page.url());
  await expect(shared.locator(".ranking .badge").first()).toHaveText("baseline");
});

test("each server behind an agent has a price, and its field follows the URL", async ({
  lab,
  page,
}) => {
  const { results } = JSON.parse(
    await lab.run(`run ${lab.plan("concurrency = [2, 1]")} --set rounds=1 --json`),
  );
  await openCompare(page, await lab.dashboard());
  await page.getByLabel("Workload").selectOption(results[3].workload_digest);
  const enter = async (server: RegExp, price: string) => {
    await page.getByLabel(server).fill(price);
    await page.keyboard.press("Enter");
  };
  const cost = (result: number, price: number) => {
    const perToken = price / 3600 / results[result].metrics.output_throughput_tok_s;
    return `${(1e6 * perToken).toPrecision(3)} per M tokens`;
  };
  const costs = page.locator(".card", { hasText: "per M tokens" }).locator(".bars .figure");
  await enter(/quick\/v1/, "2");
  await expect(costs).toHaveText([cost(3, 2), "–"]);
  await enter(/slow\/v1/, "1");
  await enter(/quick\/v1/, "5");
  await expect(costs).toHaveText([cost(3, 5), cost(2, 1)]);
  await page.goBack();
  await expect(page.getByLabel(/quick\/v1/)).toHaveValue("2");
  await expect(costs).toHaveText([cost(3, 2), cost(2, 1)]);

  await page.getByLabel("Vertical axis").selectOption("cost");
  await expect(
    page.getByRole("heading", { name: "Cost against each stream's speed" }),
  ).toBeVisible();
  await expect(page.locator(".chart .mark")).toHaveCount(4);
});

test("Compare opens on the latest workload with two results, and keeps its view", async ({
  lab,
  page,
}) => {
  const importRows = (...rows: string[]) => {
    const head = "hardware,model,engine,workload,measured_at,decode_tok_s,ttft_ms";
    return lab.run(`import ${lab.write("rows.csv", [head, ...rows].join("\n"))}`);
  };
  const long = `a name that ${"goes on and ".repeat(12)}ends here`;
  await importRows("a,m,e,old,2026-01-01,1,1", "b,m,e,old,2026-01-01,2,2");
  await importRows(`a,small,e,${long},2026-01-02,10,5`, `a,large,e,${long},2026-01-02,30,9`);
  const { comparisons } = JSON.parse(await lab.run("compare latest --json"));
  await importRows("a,m,e,alone,2026-01-03,3,3");
  await openCompare(page, await lab.dashboard());
  const rows = page.locator(".ranking > li");
  await expect(rows.locator(".who a")).toHaveText([/large/, /small/]);
  const baseline = rows.filter({ has: page.getByText("baseline", { exact: true }) });
  await expect(baseline).toContainText(comparisons[0].baseline.model);

  await page.getByLabel("Rank by").selectOption("ttft_ms");
  await expect(rows).toHaveText([/small/, /large/]);
  const filtered = page.url();
  for (const comeBack of [
    () => page.goBack(),
    () => page.getByRole("link", { name: "Compare", exact: true }).click(),
  ]) {
    await rows.first().getByRole("link").first().click();
    await expect(page.getByText("What ran")).toBeVisible();
    await comeBack();
    await expect(page).toHaveURL(filtered);
    await expect(rows).toHaveText([/small/, /large/]);
  }
  await expect(page.locator(".select").first()).toHaveAttribute("data-chosen", /ends here/);
  await checkAccessible(page);
});

test("results that share a URL, a GPU's name or a file's name can be told apart", async ({
  lab,
  page,
}) => {
  const expectNames = async (count: number) => {
    for (const names of [
      page.locator(".who"),
      page.locator(".bars").first().locator("li > :first-child"),
    ]) {
      await expect(names).toHaveCount(count);
      expect(new Set(await names.allTextContents()).size).toBe(count);
    }
  };
  for (const [folder, speed] of Object.entries({ a: 10, b: 20 })) {
    mkdirSync(join(lab.folder, folder));
    lab.write(`${folder}/bench.csv`, `model,engine,decode_tok_s,ttft_ms\nm,e,${speed},5`);
  }
  const head = "hardware,model,engine,settings,decode_tok_s,ttft_ms";
  lab.write("gpus.csv", `${head}\nRTX 3060,m,e,vram=8,30,5\nRTX 3060,m,e,vram=12,40,5`);
  await lab.run("import a/bench.csv b/bench.csv gpus.csv");
  await openCompare(page, await lab.dashboard());
  await expectNames(4);

  // Two names for one URL, and then those two names for another URL.
  const plan = readFileSync(join(lab.folder, lab.plan()), "utf8");
  for (const path of ["/one/", "/two/"]) {
    const moved = plan.replaceAll(/\/(slow|quick)\//g, path);
    await lab.run(`run ${lab.write("moved.toml", moved)} --set rounds=1`);
  }
  await page.reload();
  await expectNames(4);
  await expect(page.locator(".who a", { hasText: /quick.*\/two\/v1/ })).toBeVisible();
});

test("two results side by side show only what differs", async ({ lab, page }) => {
  const { results } = JSON.parse(await lab.run(`run ${lab.plan("concurrency = [1, 2]")} --json`));
  await openCompare(page, await lab.dashboard());
  await page.getByRole("link", { name: "side by side", exact: true }).click();
  await expect(page.getByRole("row", { name: /^Label/ })).toHaveText(/slowquick/);
  await expect(page.getByRole("row", { name: /^Decode/ }).first()).toContainText("×");
  await expect(page.getByRole("row", { name: /^(Machine|Model|Workload)/ })).toHaveCount(0);
  await checkAccessible(page);

  await page.getByLabel("Result A").selectOption(results[0].job);
  await page.getByLabel("Result B").selectOption(results[3].job);
  await expect(page.getByText("Not comparable: the workloads differ")).toBeVisible();
  await expect(page.getByRole("row", { name: /^Workload.*concurrency 1 2$/ })).toBeVisible();
  await expect(page.locator(".ratio")).toHaveCount(0);
});

test("a result shows its failures and its text, on a phone in the dark and in a report", async ({
  lab,
  page,
}) => {
  lab.refuseEvery = 4;
  await lab.run(`run ${lab.plan()}`);
  await lab.run("export latest --format html --output report.html");
  await page.setViewportSize({ width: 360, height: 740 });
  await page.emulateMedia({ colorScheme: "dark" });
  const overflow = () => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  for (const url of [await lab.dashboard(), pathToFileURL(join(lab.folder, "report.html")).href]) {
    await (url.startsWith("file") ? page.goto(url) : openCompare(page, url));
    await expect(page.locator(".ranking > li")).toHaveCount(2);
    expect(await overflow()).toBe(0);
    await page.locator(".who a").first().press("Enter");
    await expect(page.getByRole("row", { name: /overloaded/ })).toContainText("2");
    await expect(page.locator("rect.broken")).toHaveCount(1);
    await expect(page.getByRole("img", { name: /How TTFT is spread/ })).toBeVisible();
    await expect(page.getByText(/regatta rerun \w{8}/)).toBeVisible();
    await page.getByText("What the model wrote").click();
    await expect(page.locator("pre", { hasText: MARKUP }).first()).toBeVisible();
    await expect(page.locator("html")).toHaveCSS("background-color", "rgb(15, 19, 24)");
    await checkAccessible(page);
    await page.emulateMedia({ colorScheme: "dark" });
  }
});

test("a long ranking is paged by the server, and a history marks a new engine", async ({
  lab,
  page,
}) => {
  const row = (agent: string, version: number, speed: number) =>
    `${agent},m,e,${version},2026-01-0${version},${speed}`;
  const rows = [...Array(60).keys()].map((number) => row(`a${number}`, 1, 100 - number));
  const csv = [
    "agent,model,engine,version,measured_at,decode_tok_s",
    ...rows,
    row("a0", 2, 200),
  ].join("\n");
  await lab.run(`import ${lab.write("fleet.csv", csv.replace("agent,", "hardware,"))}`);
  await openCompare(page, await lab.dashboard());
  await expect(page.locator(".ranking > li")).toHaveCount(25);
  await page.getByRole("link", { name: "Next page" }).click();
  await expect(page.locator(".rank").first()).toHaveText("26");
  await page.getByRole("link", { name: "History" }).click();
  await expect(page.getByRole("row").nth(1)).toContainText("engine 1 to 2");
  await expect(page.locator("line.change")).toHaveCount(1);
  await checkAccessible(page);
  await page.goto(page.url().replace(/#.*/, "#/result?job=ffffffff-1"));
  await expect(page.getByRole("alert")).toContainText("there is no run");
});
