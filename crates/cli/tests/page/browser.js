// Draws models with the command, and opens their pages in Chromium.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

const ROOT = fileURLToPath(new URL("../../../..", import.meta.url));
const COMMAND = process.env.TFGRAPH ?? join(ROOT, "target/debug/tfgraph");
const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? onPath });
const scratch = mkdtempSync(join(tmpdir(), "tfgraph-page-"));
let files = 0;

after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

// Gives standard output. The status 3 is that of a `diff` that finds something.
export function tfgraph(...args) {
  const { status, stdout, stderr, error } = spawnSync(COMMAND, args, { cwd: ROOT, encoding: "utf8" });
  assert.ok(status === 0 || status === 3, error ?? stderr);
  return stdout;
}

// Writes a file and gives its path.
export function file(content, ending = "") {
  const path = join(scratch, `file${files++}${ending}`);
  writeFileSync(path, content);
  return path;
}

// The page of `tfgraph draw ...args`. The test fails if it throws an error or asks for any other file.
export async function draw(t, args, viewport = { width: 1200, height: 700 }) {
  const path = file("", ".html");
  tfgraph("draw", ...args, "-o", path);
  const page = await browser.newPage({ viewport });
  page.setDefaultTimeout(20_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => request.isNavigationRequest() || faults.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(pathToFileURL(path).href);
  return page;
}

export async function textOf(page, selector) {
  return (await page.locator(selector).innerText()).replace(/\s+/g, " ");
}

// Searches, and goes to the first node that is found.
export async function goTo(page, text) {
  await page.fill("#search", text);
  await page.press("#search", "Enter");
}
