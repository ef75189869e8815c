import { Plugin } from "hames/plugin";

const plugin = new Plugin();

plugin.tool(
  "greet",
  {
    description: "Greets someone by name.",
    parameters: { type: "object", properties: { name: { type: "string" } }, required: ["name"] },
    // Without this, a call needs approval or the rule tool(greet), and is never repeated after a crash.
    readOnly: true,
  },
  ({ name }) => `Hello, ${name}!`,
);

plugin.serve();
