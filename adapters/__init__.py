"""Models, apps, graders, proposers and file readers: the only SDK and subprocess code."""
