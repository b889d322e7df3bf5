import sys
from pathlib import Path

from tracker.cli.main import main

# `python -m` looks in the current folder first, where an engine.py may be the user's own.
if sys.path[0] == str(Path.cwd()) != str(Path(__file__).parent.parent):
    del sys.path[0]
main()
