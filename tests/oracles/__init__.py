"""Other projects' answers. A `record_*` script writes those in `recorded/`; the rest run live."""
