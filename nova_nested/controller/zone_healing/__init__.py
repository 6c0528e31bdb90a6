"""Starting a lost host's servers elsewhere, in a zone whose owner has asked for that."""
