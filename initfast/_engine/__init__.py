"""How a weight is written: the binding to C, the plan cache, and `render`."""
