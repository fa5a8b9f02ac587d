"""What changed between two versions or two runs, as view data."""
