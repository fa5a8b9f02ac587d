"""Arguments, prompts, progress bars and printing."""
