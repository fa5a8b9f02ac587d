from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def lookup(word: str) -> str:
    """Say what a word names."""
    return f"{word} is a tree"


def run(way):
    options = {"streaming": "streamed" in way, "use_responses_api": "responses" in way}
    model = ChatOpenAI(model="gpt-4o-mini", **options).bind_tools([lookup])
    graph = StateGraph(MessagesState)
    graph.add_node("agent", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode([lookup]))
    graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return str(graph.compile().invoke({"messages": [("system", "Classify."), ("user", "oak")]})["messages"][-1].text)
