"""Streams a turn under asyncio, then asks for a typed answer."""

import asyncio

from hames import AsyncHames, tool
from pydantic import BaseModel


class Ticket(BaseModel):
    title: str
    urgent: bool


@tool(read_only=True)
async def order_status(order: int) -> dict[str, str]:
    """Where an order is."""
    return {"status": "lost in transit"}


async def main() -> None:
    async with AsyncHames() as hames:
        session = await hames.create(tools=[order_status])
        async for update in await session.start("Where is order 17?"):
            if update["type"] == "delta" and update["kind"] == "text":
                print(update["text"], end="", flush=True)
            elif update["type"] == "tool.started":
                print(f"[{update['data']['tool']}]")
        result = await session.run("Write a ticket for it.", Ticket)
        print(f"\n{result.output.title}, urgent: {result.output.urgent}")


asyncio.run(main())
