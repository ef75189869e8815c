"""An agent with one tool. Like all examples, it takes its model from HAMES_MODEL."""

from hames import Hames, tool


@tool(read_only=True)
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"{city}: 4 °C and rain"


with Hames() as hames:
    session = hames.create(system="You help travellers.", tools=[weather])
    print(session.run("Do I need an umbrella in Bergen?").answer)
