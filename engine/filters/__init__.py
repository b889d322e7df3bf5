"""Recursive filters. They see a `Model`, never a particular motion or sensor."""
