"""The "int8" arithmetic: exact integer dots over each 32 values, then scales in a fixed order."""
