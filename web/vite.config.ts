import { fileURLToPath } from "node:url";

import { defineConfig } from "vite";

// For `npm run dev`, beside a running `hames web`.
const server = { target: process.env.HAMES_URL ?? "http://127.0.0.1:7420", ws: true };

export default defineConfig({
  resolve: { alias: { hames: fileURLToPath(new URL("../sdk/typescript/src/browser.ts", import.meta.url)) } },
  server: { proxy: { "/v1": server, "/pair": server } },
  build: {
    outDir: "../crates/hames-web/dist",
    emptyOutDir: true,
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 1000,
    license: { fileName: "licences.txt" },
    modulePreload: false,
    rolldownOptions: {
      output: { entryFileNames: "app.js", assetFileNames: "app[extname]" },
      checks: { moduleLevelDirective: false },
    },
  },
});
