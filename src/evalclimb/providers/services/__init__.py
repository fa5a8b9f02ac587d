"""What the providers that call a service through its SDK share."""
