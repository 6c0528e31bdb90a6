"""What nova-nested-status checks. Each check yields what is wrong, with its remedy."""
