"""The two reviews of `build-eval`, each as a page to work in and as a copy to read."""
