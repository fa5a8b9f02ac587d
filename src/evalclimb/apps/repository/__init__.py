"""The repository around an eval: its other evals, what a patch may edit in it, and the app at another commit."""
