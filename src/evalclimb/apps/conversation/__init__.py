"""A simulated user, and its conversation with an app of any kind."""
