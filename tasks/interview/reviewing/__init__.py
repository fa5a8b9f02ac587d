"""What both reviews share: commands from a flag, the prompt and the page, and the listener that serves the page."""
