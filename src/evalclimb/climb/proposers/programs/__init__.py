"""The proposers that are programs, and edit a scratch copy of the files."""
