from pydantic_ai import Agent


def lookup(word: str) -> str:
    """Say what a word names."""
    return f"{word} is a tree"


async def run(way):
    model = "openai-responses:gpt-4o-mini" if "responses" in way else "openai-chat:gpt-4o-mini"
    agent = Agent(model, instructions="Classify.", tools=[lookup])
    if "streamed" not in way:
        return (await agent.run("oak")).output
    async with agent.run_stream("oak") as stream:
        return await stream.get_output()
