"""Tables: reading them as people save them, and fitting them in their own units."""
