"""The graders that need no model, file or process."""
