"""View data for the list of cases and its transcripts."""
