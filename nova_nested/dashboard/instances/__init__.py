"""What the plugin adds to Horizon's own pages of parents and children, and to no others."""
