"""The mathematics of trackerd. Internal: users import `tracker`."""
