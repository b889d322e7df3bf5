"""The config file: its schema, how it is read, and the engine objects that it describes."""
