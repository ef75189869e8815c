// `npm run pictures`: checks and photographs every view, at both widths and in both themes. Two go into the docs.

import { copyFileSync } from "node:fs";

import { SCREENS, stage, tour, visit } from "../test/scene";
import { expectAccessible, test } from "../test/support";

const ROOT = `${import.meta.dirname}/../..`;
const FOLDER = `${ROOT}/target/pictures`;

test("pictures", async ({ world, app }) => {
  test.slow();
  await world.serve("--remote", "127.0.0.1:0");
  const stops = tour(world.url, await stage(world, app));
  for (const [screen, size] of Object.entries(SCREENS)) {
    await app.setViewportSize(size);
    for (const stop of stops) {
      await visit(app, stop);
      for (const colorScheme of ["light", "dark"] as const) {
        await app.emulateMedia({ colorScheme });
        await app.screenshot({ path: `${FOLDER}/${stop[0]}-${screen}-${colorScheme}.png` });
        await expectAccessible(app, `${stop[0]}, ${screen}, ${colorScheme}`);
      }
    }
  }
  copyFileSync(`${FOLDER}/chat-desktop-light.png`, `${ROOT}/docs/browser-chat.png`);
  copyFileSync(`${FOLDER}/changes-desktop-dark.png`, `${ROOT}/docs/browser-review.png`);
});
