"""Which servers should move to pack or spread a zone, and carrying a rebalance out."""
