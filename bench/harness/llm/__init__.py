"""A mock LLM API, and its callers. It shares no code and no price with the guard's meter."""
