"""Speed beside peers, in one run and on one core: `make bench`."""
