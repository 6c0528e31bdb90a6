"""One module a resource. A handler authorises, validates, acts and answers."""
