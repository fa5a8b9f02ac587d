"""OpenAI and the endpoints that are compatible with it, through Chat Completions."""
