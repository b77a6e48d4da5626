// The page that `tfgraph draw` writes, as a reader uses it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { draw, file, goTo, textOf, tfgraph } from "./browser.js";

const DIGITS = "examples/digits/digits.pb";
const [SCALE, RECURRENT, VOCABULARY] = ["scale", "recurrent", "vocabulary"].map((name) => `crates/tests/models/${name}`);
const PHONE = { width: 400, height: 800 };

const heading = (page) => textOf(page, "#panel h2");
const crumbs = (page) => page.locator("#trail li").allInnerTexts();
const follow = (page, selector, name) => page.locator(selector).getByRole("link", { name, exact: true }).first().click();

// What must outlast a look elsewhere.
function viewOf(page) {
  return page.evaluate(() => {
    const { x, y, width } = document.querySelector(".selected > rect").getBoundingClientRect();
    const open = [...document.querySelectorAll(".item.open > rect > title")].map((title) => title.textContent);
    return { selected: document.querySelector(".selected title").textContent, open, place: [x, y, width].map(Math.round) };
  });
}

test("it opens on the signatures, under the model's name", async (t) => {
  const page = await draw(t, [`${VOCABULARY}/saved_model.pb`]);
  assert.equal(await page.title(), "vocabulary");
  const expected = "Signature serving_default inputword str[?] outputcount i64[?] outputline i64[?] outputmotto str scalar";
  assert.equal(await textOf(page, ".signature"), expected);
  const boxes = await page.locator(".item.boundary text.strong").allTextContents();
  assert.deepEqual(boxes.toSorted(), ["count", "line", "motto", "word"]);
  await follow(page, ".signature", "line");
  assert.match(await textOf(page, "#panel"), /An output of the signature serving_default .* output 1/);
});

test("a small tensor is shown whole, and a large one in figures", async (t) => {
  const large = Array.from({ length: 1000 }, (_, index) => (index < 250 ? 0 : index < 999 ? 1 : -3));
  const small = Array.from({ length: 12 }, (_, index) => index + 0.5);
  const page = await draw(t, [file(`small = f32[3,4]{${small}}; large = f32[1000]{${large}}; y = IdentityN(small, large)`)]);
  await goTo(page, "small");
  const rows = await page.locator(".elements tr").allInnerTexts();
  assert.deepEqual(rows, ["0.5\t1.5\t2.5\t3.5", "4.5\t5.5\t6.5\t7.5", "8.5\t9.5\t10.5\t11.5"]);

  await goTo(page, "large");
  assert.equal(await textOf(page, ".statistics"), "min max mean zeros -3 1 0.746 25%");
  const counts = await page.locator(".bars div").evaluateAll((bars) => bars.map((bar) => Number(bar.title.split(": ")[1])));
  assert.deepEqual([counts[0], counts[24], counts[31]], [1, 250, 749]);
  assert.equal(await page.locator(".elements td").count(), 48);
});

test("an argument of a function leads to its variable, which shows its value", async (t) => {
  const page = await draw(t, [SCALE]);
  await goTo(page, "mul_readvariableop_resource");
  assert.equal((await crumbs(page)).length, 3);
  assert.equal(await textOf(page, ".elements"), "2.0 3.0");
  await follow(page, "#panel", "Variable");
  assert.deepEqual([await heading(page), await textOf(page, ".elements")], ["Variable", "2.0 3.0"]);
  assert.equal((await crumbs(page)).length, 1);

  const bare = await draw(t, [SCALE, "--no-variables"]);
  await goTo(bare, "Variable");
  assert.match(await textOf(bare, "#panel"), /in no checkpoint that was read/);
});

test("search finds any part of a name or op in the whole model, by the keys", async (t) => {
  const page = await draw(t, [RECURRENT]);
  await page.fill("#search", "  atmu ");
  const count = parseInt(await textOf(page, "#found"));
  const names = await page.locator("#list .name").allInnerTexts();
  assert.ok(count > 2 && count === names.length);

  const after = async (...keys) => {
    for (const key of keys) await page.press("#search", key);
    return heading(page);
  };
  assert.equal(await after("Enter"), names[0]);
  assert.equal(await after("Enter"), names[1]);
  assert.equal(await after("ArrowDown", "ArrowDown", "ArrowUp", "Enter"), names[2]);
  assert.equal(await after("Shift+Enter"), names[1]);
  assert.equal(await after("ArrowUp", "ArrowUp", "Enter"), names.at(-1));
  await after("Escape");
  assert.ok(await page.locator("#results").isHidden());
});

test("the name that the page gives can be fetched, and finds its node again", async (t) => {
  const page = await draw(t, [RECURRENT]);
  await goTo(page, "Sigmoid");
  const [node, name] = [await heading(page), await textOf(page, ".fetch code")];
  assert.match(tfgraph("run", RECURRENT, "--feed", "steps=f32[1,3,2]{1}", "--fetch", name), /= f32\[1,2\]/);
  await page.click("#trail a");
  await goTo(page, name);
  assert.equal(await heading(page), node);
});

test("a count of ops leads to exactly those nodes", async (t) => {
  const page = await draw(t, [file("input x: f32; a = Mul(x, x); b = Mul(a, a); Mul = Neg(b); c = MatMul(Mul, Mul)")]);
  await follow(page, "#panel", "2 × Mul");
  assert.deepEqual(await page.locator("#list .name").allInnerTexts(), ["a", "b"]);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  assert.equal(await heading(page), "b");
});

test("showing constants keeps selection, folding and position", async (t) => {
  const layer = (n) => `block${n >> 2}/layer${n}/sum = AddV2(${n ? `block${(n - 1) >> 2}/layer${n - 1}/sum` : "x"}, 1.0)`;
  const page = await draw(t, [file(["input x: f32", ...Array.from({ length: 120 }, (_, n) => layer(n))].join("\n"))]);
  await goTo(page, "layer61/sum");
  const before = await viewOf(page);
  assert.ok((await page.evaluate(() => document.getElementById("view").scrollTop)) > 500);
  await page.check("#constants");
  const shown = await viewOf(page);
  assert.equal(shown.selected, before.selected);
  assert.ok(Math.abs(shown.place[1] - before.place[1]) <= 1 && shown.open.includes("block15/"));
  await page.uncheck("#constants");
  const { place, ...rest } = await viewOf(page);
  assert.deepEqual({ ...rest, place: before.place }, before);
  assert.ok(Math.abs(place[1] - before.place[1]) <= 2);
});

test("a loop's body opens large enough to read, and the trail and Back return to the view as it was", async (t) => {
  const page = await draw(t, [RECURRENT]);
  await goTo(page, "While");
  await page.click("#larger");
  const [before, trail] = [await viewOf(page), await crumbs(page)];
  for (const goBack of [() => page.locator("#trail a").last().click(), () => page.goBack()]) {
    await page.dblclick(".selected");
    assert.deepEqual(await crumbs(page), [...trail, `${before.selected} (body)`]);
    const { height } = await page.locator(".item:not(.open) > text.strong").first().boundingBox();
    assert.ok(height >= 11, `text is ${height} px high`);
    await goBack();
    await page.waitForSelector(".selected");
    assert.deepEqual(await viewOf(page), before);
  }
  await page.reload();
  assert.deepEqual(await crumbs(page), trail);
});

test("on a phone the panel has the whole width, and no number breaks", async (t) => {
  const numbers = Array.from({ length: 40 }, (_, index) => `-1.234567${index}e-12`);
  const page = await draw(t, [file(`w = f32[4,10]{${numbers}}; y = Neg(w) notes=[${numbers.slice(0, 8)}]`)], PHONE);
  for (const [name, selector] of [["w", "#panel td"], ["y", "#panel .word"]]) {
    await goTo(page, name);
    const lineCounts = await page.locator(selector).evaluateAll((cells) => cells.map((cell) => {
      const range = document.createRange();
      range.selectNodeContents(cell);
      return range.getClientRects().length;
    }));
    assert.ok(lineCounts.length > 8 && lineCounts.every((count) => count === 1));
  }
  assert.equal((await page.locator("aside").boundingBox()).width, PHONE.width);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.width);
});

test("an unknown rank does not look like a scalar", async (t) => {
  const page = await draw(t, [file("input any: f32; input one: f32[]; y = AddV2(any, one)")]);
  assert.match(await textOf(page, "#panel"), /any f32, rank unknown one f32 scalar/);
  assert.deepEqual((await page.locator("text.type").allTextContents()).filter(Boolean), ["f32[*]", "f32[]"]);
});

test("nodes are coloured by the times of bench, and a call by those within it", async (t) => {
  const times = JSON.parse(tfgraph("bench", RECURRENT, "--duration", "0", "--json"));
  const slow = times.nodes.find(({ name }) => name.includes("/while/"));
  times.nodes.forEach((node) => Object.assign(node, { ms: node === slow ? 8 : 0, gflops: null }));
  const page = await draw(t, [RECURRENT, "--bench", file(JSON.stringify(times))]);
  assert.deepEqual(await page.locator("text.time").allTextContents(), ["100%"]);
  await page.locator("#panel .row", { hasText: "8 ms, 100%" }).getByRole("link").click();
  assert.equal(await textOf(page, ".fetch code"), slow.name);

  const fillOf = (selector) => page.locator(selector).first().evaluate((box) => getComputedStyle(box).fill);
  const hot = await fillOf(".selected > rect");
  assert.notEqual(hot, await fillOf(".item:not(.selected, .open) > rect"));
  await page.uncheck("#times");
  assert.notEqual(hot, await fillOf(".selected > rect"));
});

test("the time of a fused layer is shown on its product", async (t) => {
  const model = file("input x: f32[?,64]; product = MatMul(x, f32[64,64]{0.5}); y = Relu(product)");
  const page = await draw(t, [model, "--bench", file(tfgraph("bench", model, "--duration", "0", "--json"))]);
  assert.deepEqual(await page.locator(".item:has(> text.time) title").allTextContents(), ["product"]);
});

test("what diff found is marked", async (t) => {
  const graph = (bias) => `function F(a: f32) -> (b: f32) { n = Neg(a) T=f32; s = Sub(n, ${bias}) T=f32; return b = s }
    input x: f32[]; same = Exp(x); y = F(same)`;
  const [before, after] = [file(graph("1.0")), file(graph("1.5"))];
  const marked = (page) => page.locator(".marked > rect > title").allTextContents();
  const page = await draw(t, [before, "--diff", file(tfgraph("diff", before, after, "--feed", "x=0", "--json"))]);
  assert.deepEqual(await marked(page), ["y"]);
  await follow(page, "#panel", "s");
  assert.deepEqual(await marked(page), ["s"]);
  assert.match(await textOf(page, ".mark"), /differs by up to 0.5, or 0.25 of its largest magnitude/);

  const other = file(graph("1.0").replace("Exp", "Sin"));
  const changes = await draw(t, [before, "--diff", file(tfgraph("diff", before, other, "--json"))]);
  await changes.click(".marked");
  assert.match(await textOf(changes, ".mark"), /op: Exp → Sin/);
});

test("markup in a model stays text", async (t) => {
  const markup = "<img src=x onerror=document.body.remove()>";
  const page = await draw(t, [file(`\`${markup}\` = Identity("</script>${markup}")`)]);
  await goTo(page, "<img");
  assert.equal(await heading(page), markup);
  assert.equal(await page.locator("img").count(), 0);
});

test("every node of a model can be shown, with constants and without", async (t) => {
  for (const model of [DIGITS, SCALE]) {
    const page = await draw(t, [model]);
    for (const control of ["#unfold", "#constants"]) {
      await page.click(control);
      await page.fill("#search", "e");
      const count = parseInt(await textOf(page, "#found"));
      const headings = await page.evaluate((times) => Array.from({ length: times }, () => {
        document.getElementById("search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
        return [document.querySelector("[aria-selected] .name"), document.querySelector("#panel h2")].map((it) => it.textContent);
      }), count);
      assert.ok(count > 10 && headings.every(([listed, shown]) => listed === shown));
    }
  }
});
