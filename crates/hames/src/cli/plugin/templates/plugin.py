from hames_plugin import Plugin

plugin = Plugin()


# Without `read_only`, a call needs approval or the rule tool(greet), and is never repeated after a crash.
@plugin.tool(read_only=True)
def greet(name: str) -> str:
    """Greets someone by name."""
    return f"Hello, {name}!"


plugin.serve()
