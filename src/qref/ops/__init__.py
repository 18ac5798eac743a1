"""The operations, in NumPy. What they return is the definition of the right answer."""
