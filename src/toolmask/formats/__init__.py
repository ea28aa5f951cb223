"""The OpenAI, Converse and MCP formats: reading them, and translating between them."""
