"""What the adapters of agent frameworks share.

Those of LangChain and LangGraph register no callback handler: any handler switches on costly paths in LangChain,
is visible to the application, and cannot safely make a span current.
"""
