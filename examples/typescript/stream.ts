// Streams a turn, then asks for a typed answer.

import { start, tool } from "hames";
import { z } from "zod";

const orderStatus = tool({
  name: "order_status",
  description: "Where an order is.",
  input: z.object({ order: z.int() }),
  readOnly: true,
  run: () => ({ status: "lost in transit" }),
});

await using hames = await start();
const session = await hames.create({ tools: [orderStatus] });
for await (const update of await session.start("Where is order 17?")) {
  if (update.type === "delta" && update.kind === "text") process.stdout.write(update.text);
  if (update.type === "tool.started") console.log(`[${update.data.tool}]`);
}

const Ticket = z.object({ title: z.string(), urgent: z.boolean() });
const { output } = await session.run("Write a ticket for it.", { output: Ticket });
console.log(`\n${output.title}, urgent: ${output.urgent}`);
