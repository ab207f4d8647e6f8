"""What the LangChain and LangGraph adapters share.

Neither registers a callback handler: any handler switches on costly paths in LangChain, is visible to the
application, and cannot safely make a span current.
"""
