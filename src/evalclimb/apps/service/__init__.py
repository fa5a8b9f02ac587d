"""An app that is a running service, reached over HTTP."""
