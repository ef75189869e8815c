// An agent with one tool. Like all examples, it takes its model from HAMES_MODEL.

import { start, tool } from "hames";
import { z } from "zod";

const weather = tool({
  name: "weather",
  description: "Today's weather in a city.",
  input: z.object({ city: z.string() }),
  readOnly: true,
  run: ({ city }) => `${city}: 4 °C and rain`,
});

await using hames = await start();
const session = await hames.create({ system: "You help travellers.", tools: [weather] });
console.log((await session.run("Do I need an umbrella in Bergen?")).answer);
