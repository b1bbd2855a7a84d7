import { readFileSync } from "node:fs";

import { type Locator, type Page, expect } from "@playwright/test";

import {
  GetRoundResponseSchema,
  GetSweepsResponseSchema,
} from "../gen/regatta/v1/result_service_pb";
import { checkAccessible } from "./accessible";
import { MARKUP, answer, test } from "./lab";

function card(page: Page, title: string | RegExp): Locator {
  return page.locator(".card", { has: page.getByRole("heading", { name: title, level: 2 }) });
}

async function save(page: Page, within: Locator, format: string): Promise<Buffer> {
  const download = page.waitForEvent("download");
  await within.getByRole("button", { name: `Save as ${format}` }).press("Enter");
  return readFileSync(await (await download).path());
}

/** Nine machines at three loads. The first fails requests at its highest load. */
function sweepCsv(): string {
  const rows = [...Array(9).keys()].flatMap((machine) =>
    [1, 4, 16].map((load) => {
      const decode = (100 - machine) / Math.sqrt(load);
      const failed = machine === 0 && load === 16 ? 25 : 0;
      return `gpu${machine},m,e,chat,${load},${decode},${decode * load},${100 - failed},${failed}`;
    }),
  );
  const head = "concurrency,decode_tok_s,output_throughput_tok_s,completed,failed";
  return [`hardware,model,engine,workload,${head}`, ...rows].join("\n");
}

test("nine curves are all drawn, with labels apart and a failed load marked", async ({
  lab,
  page,
}) => {
  await lab.run(`import ${lab.write("sweep.csv", sweepCsv())}`);
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Compare", exact: true }).click();
  const chart = card(page, "Throughput against each stream's speed");
  await expect(chart.locator(".chart polyline.line")).toHaveCount(9);
  await expect(chart.locator(".chart .cross")).toHaveCount(1);
  await expect(chart.getByText("requests failed", { exact: true })).toBeVisible();
  const boxes = await chart
    .locator(".point-label")
    .evaluateAll((labels) => labels.map((label) => label.getBoundingClientRect().toJSON()));
  expect(boxes.length).toBeGreaterThan(5);
  for (const [index, a] of boxes.entries()) {
    const touches = (b: DOMRect) =>
      a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    expect(boxes.slice(index + 1).filter(touches)).toEqual([]);
  }

  // The failed point would be the best, so the frontier ends at the second machine's instead.
  const corners = (await chart.locator("polyline.frontier").getAttribute("points"))?.split(" ");
  const pointsOf = async (curve: number) =>
    (await chart.locator(".chart polyline.line").nth(curve).getAttribute("points"))?.split(" ") ??
    [];
  const first = await pointsOf(0);
  const second = await pointsOf(1);
  expect([...new Set(corners)]).toEqual([first[0], first[1], second[2]]);
  await checkAccessible(page);

  await chart.getByRole("button", { name: "gpu8" }).press("Enter");
  await expect(chart.locator(".chart polyline.line")).toHaveCount(8);
  await chart.getByRole("application").focus();
  for (let press = 0; press < 3; press++) await page.keyboard.press("ArrowRight");
  await expect(chart.locator(".readout")).toContainText("25.0% of its requests failed");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toContainText("gpu0");
});

test("machines with GPUs are drawn for each GPU, and by energy for each sensor", async ({
  lab,
  page,
}) => {
  const curve = (agent: string, gpus: number, sensor: string) => ({
    side: { agent, model: "m", engineLabel: "e" },
    points: [1, 4].map((at) => ({
      at,
      values: {
        decode_tok_s: 100 / Math.sqrt(at),
        output_throughput_tok_s: 100 * Math.sqrt(at),
        output_throughput_per_gpu_tok_s: (100 * Math.sqrt(at)) / gpus,
        tokens_per_joule: at / gpus,
      },
      sources: { tokens_per_joule: sensor },
    })),
  });
  const curves = [curve("eight", 8, "gpu_board"), curve("one", 1, "cpu_package")];
  await answer(page, "ResultService/GetSweeps", GetSweepsResponseSchema, {
    sweeps: [{ axis: "concurrency", workload: "chat", curves, total: 2 }],
  });
  await lab.run(`import ${lab.write("sweep.csv", sweepCsv())}`);
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Compare", exact: true }).click();
  const chart = card(page, "Throughput per GPU against each stream's speed");
  await chart.getByRole("application").press("ArrowRight");
  await expect(chart.locator(".readout")).toContainText("Throughput per GPU: 12.5 tok/s");

  await page.getByLabel("Vertical axis").selectOption("tokens_per_joule");
  await expect(card(page, /^Energy efficiency against/).locator("h3")).toHaveText([
    "Measured by gpu board",
    "Measured by cpu package",
  ]);
});

test("a chart saves as SVG and PNG, and a table as CSV whose text is no formula", async ({
  lab,
  page,
}) => {
  const csv = sweepCsv().replaceAll("gpu1,", `${MARKUP},`).replaceAll("gpu2,", "=1+1;@x,");
  await lab.run(`import ${lab.write("sweep.csv", csv)}`);
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Compare", exact: true }).click();
  const chart = card(page, "Throughput against each stream's speed");

  const svg = (await save(page, chart, "SVG")).toString();
  expect(svg).toContain("&lt;img src=x");
  expect(svg).toContain(">Workload chat · m<");
  expect(svg).not.toMatch(/<img|var\(|Vertical axis/);
  expect(svg.match(/<polyline[^>]* stroke="rgb/g)).toHaveLength(10);
  // A browser draws a PNG only from an SVG that is well formed.
  const png = await save(page, chart, "PNG");
  expect(png.subarray(1, 4).toString()).toBe("PNG");
  expect(png.readUInt32BE(16)).toBe(2 * Math.ceil((await chart.boundingBox())?.width ?? 0));

  await chart.getByText("The figures at each concurrency").click();
  const lines = (await save(page, chart, "CSV")).toString().split("\r\n");
  expect(lines[0]).toBe(
    "\ufeffResult,Concurrency,Decode,Decode unit,Throughput,Throughput unit,Caveat",
  );
  expect(lines).toContain(`"'=1+1;'@x",4,49,tok/s,196,tok/s,`);
  const ranking = (await save(page, card(page, /Ranking by/), "CSV")).toString();
  expect(ranking).toContain(`"'=1+1;'@x"`);
});

test("a conversation is shown turn by turn, and depths as curves", async ({ lab, page }) => {
  const chat = "[[workload]]\nkind = 'conversation'\nsessions = 2\nmax_turns = 3\nmax_tokens = 2";
  const plan = lab.plan(`depth = [0, 64]\n${chat}\nthink_seconds = 0\nwarmup = 0`);
  const { run, results } = JSON.parse(await lab.run(`run ${plan} --set rounds=1 --json`));
  const chats = results.filter((result: { turns: unknown[] }) => result.turns.length);
  await page.goto(await lab.dashboard());
  const open = (route: string) => page.goto(page.url().replace(/#.*|$/, `#/${route}`));

  await open(`compare?run=${run}`);
  await expect(card(page, "Decode against depth").locator(".mark")).toHaveCount(4);
  await checkAccessible(page);

  await open(`result?job=${chats[0].job}`);
  const ttft = card(page, "TTFT turn by turn");
  await ttft.getByRole("application").press("ArrowRight");
  await expect(ttft.locator(".readout")).toContainText("2 requests completed");
  const ideal = 100 * chats[0].metrics.ideal_cache_hit_rate;
  const cache = card(page, "Cache hits against the ideal");
  await expect(cache).toContainText(`of ${ideal.toPrecision(3)}% possible`);
  await expect(cache).toContainText("The server does not report its hits.");
  await checkAccessible(page);

  await open(`pair?a=${chats[0].job}&b=${chats[1].job}`);
  await expect(card(page, "TTFT turn by turn").locator(".mark")).toHaveCount(6);
});

test("a timeline has the engine's queue and a phone's temperature", async ({ lab, page }) => {
  const { results } = JSON.parse(await lab.run(`run ${lab.plan()} --set rounds=1 --json`));
  const points = [0, 1, 2].map((step) => ({
    atMs: BigInt(1000 * step),
    queuedRequests: BigInt(step),
    kvCacheShare: step / 4,
    skinCelsius: 38 + step,
    thermalStatus: step,
  }));
  await answer(page, "ResultService/GetRound", GetRoundResponseSchema, { points });
  await page.goto(await lab.dashboard());
  await page.goto(page.url().replace(/#.*|$/, `#/result?job=${results[0].job}`));
  const readings = {
    queue: "2 requests",
    "KV cache": "50 %",
    Temperature: "40 °C",
    Throttling: "moderate",
  };
  for (const [name, reading] of Object.entries(readings)) {
    const panel = page.getByRole("application", { name });
    for (let press = 0; press < points.length; press++) await panel.press("ArrowRight");
    await expect(panel.locator(".readout")).toContainText(`${reading} at 2.0 s`);
  }
  await checkAccessible(page);
});

test("accuracy is drawn against speed, with a point for each quantisation", async ({
  lab,
  page,
}) => {
  const csv = `hardware,model,engine,quantization,workload,accuracy,decode_tok_s
    box,m,e,Q8_0,quiz,0.8,20\nbox,m,e,Q4_K_M,quiz,0.7,35`;
  await lab.run(`import ${lab.write("quiz.csv", csv)}`);
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Compare", exact: true }).click();
  await expect(page.locator(".who a")).toHaveText([/Q4_K_M/, /Q8_0/]);
  const chart = card(page, "Accuracy against speed");
  await expect(chart.locator(".point-label")).toHaveText(["Q8_0", "Q4_K_M"]);
  await chart.getByRole("application").press("ArrowRight");
  await expect(chart.locator(".readout")).toContainText("Accuracy: 80.0%");
});
