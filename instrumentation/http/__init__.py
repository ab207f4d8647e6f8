"""The tap on HTTP clients, through which every model call is read."""
