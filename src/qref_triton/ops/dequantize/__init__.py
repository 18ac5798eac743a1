"""From packed bytes to numbers, for a whole tensor or chosen rows."""
