// Draws digits on the built page in headless Chromium. `node test.mjs FILE.png` also saves a picture of it.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

// Unlike `import`, this looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");
const site = fileURLToPath(new URL("target/site", import.meta.url));

// The corners of each stroke, on the canvas of 256 by 256.
const DRAWINGS = {
  0: [[[128, 30], [75, 70], [70, 180], [128, 226], [185, 180], [180, 70], [128, 30]]],
  2: [[[75, 60], [115, 30], [160, 55], [150, 130], [85, 220], [195, 220]]],
  4: [[[130, 30], [60, 160], [200, 160]], [[160, 90], [145, 226]]],
  7: [[[70, 35], [180, 35], [105, 226]], [[85, 130], [190, 130]]],
};

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"],
});
try {
  const page = await browser.newPage({ viewport: { width: 1080, height: 520 } });
  const complaints = [];
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  // Each request is answered from the folder, so there is no server.
  await page.route("**/*", (route) => route.fulfill({ path: join(site, new URL(route.request().url()).pathname) }));
  await page.goto("http://localhost/index.html");
  const canvas = await page.locator("canvas").boundingBox();

  async function verdicts() {
    await page.waitForSelector('body[aria-busy="false"]');
    const chances = (id) => page.locator(`#${id} meter`).evaluateAll((meters) => meters.map(({ value }) => value));
    for (const id of ["gpu-model", "wgsl"]) {
      assert.deepEqual(await chances(id), await chances("wasm"), await page.locator(`#${id} output`).textContent());
    }
    return page.locator("output").allTextContents();
  }

  for (const [digit, strokes] of Object.entries(DRAWINGS)) {
    await page.getByText("Clear").click();
    assert.deepEqual(await verdicts(), ["", "", ""]);
    for (const corners of strokes) {
      for (const [index, [x, y]] of corners.entries()) {
        await page.mouse.move(canvas.x + x, canvas.y + y);
        if (index === 0) await page.mouse.down();
      }
      await page.mouse.up();
    }
    assert.deepEqual(await verdicts(), [digit, digit, digit]);
  }
  assert.deepEqual(complaints, []);
  if (process.argv[2]) await page.screenshot({ path: process.argv[2] });

  // Without WebGPU, `GpuModel` gives an error and WebAssembly still works.
  await page.addInitScript(() => delete Navigator.prototype.gpu);
  await page.reload();
  await page.waitForSelector('body[aria-busy="false"]');
  assert.match(await page.locator("#gpu-model output").textContent(), /^there is no suitable GPU/);
  assert.equal(await page.locator("#wasm output").textContent(), "");
  console.log(`WebAssembly, GpuModel and WGSL all read ${Object.keys(DRAWINGS).join(", ")}`);
} finally {
  await browser.close();
}
