// For all TypeScript of the repository, from its root. Code outside `src` finds its types only once it is installed.
import { defineConfig, globalIgnores } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(globalIgnores(["**/dist", "**/embedded"]), typescript.configs.recommended, {
  files: ["sdk/typescript/src/**"],
  extends: [typescript.configs.recommendedTypeChecked],
  languageOptions: { parserOptions: { projectService: true } },
});
