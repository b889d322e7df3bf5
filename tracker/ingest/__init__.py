"""From bytes, files and Python values to the arrays that the engine absorbs."""
