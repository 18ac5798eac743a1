"""`qref compare`: a `sample` of rows, their `comparison` in every format, and its `plots`."""
