"""The order of steps, and the pauses for approval."""
