"""Using the processor well: its cores, its registers and its cache."""
