"""What the pages that span several runs read from the store."""
