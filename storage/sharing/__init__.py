"""One history for many machines: the facts that they fold alike, and the remote through which they exchange them."""
