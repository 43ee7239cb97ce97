"""Which network the data prefers. Start at `report`."""
