import os
import subprocess
import sys
import time

import pytest

from engine.code_cache import UNUSED_SECONDS

START = "from engine.code_cache import cache_folder; print(cache_folder(), flush=True); input()"
CALL = """import numpy as np
from engine.readings import spread_stds
spread_stds(np.zeros((7, 0)), np.zeros(0), np.zeros(1, np.int64))
print(len(spread_stds.stats.cache_hits))"""


def test_only_the_code_of_a_version_that_is_long_unused_and_not_running_is_deleted(tmp_path):
    def start(prelude=""):
        return subprocess.Popen(
            [sys.executable, "-c", prelude + START],
            env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def leave(name, unused):
        (folder := tmp_path / "trackerd" / name / "engine").mkdir(parents=True, exist_ok=True)
        os.utime(folder.parent, (time.time() - unused * UNUSED_SECONDS,) * 2)
        return folder

    with start("import numpy; numpy.__version__ += '.1'; ") as other_version:
        running = leave(other_version.stdout.readline().strip(), 2)
        old, recent, foreign = leave("0" * 16, 1.1), leave("1" * 16, 0.9), leave("notes", 2)
        start().communicate("\n")
        assert [folder.exists() for folder in (running, old, recent, foreign)] == [True, False, True, True]
        other_version.communicate("\n")
    start().communicate("\n")
    assert not running.parent.exists()


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 0), ("nbc", 100)])
def test_a_file_that_a_power_cut_left_short_is_compiled_again_and_mended(tmp_path, suffix, kept):
    def hits():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return int(subprocess.check_output([sys.executable, "-c", CALL], env=environment))

    assert hits() == 0
    [file] = tmp_path.rglob(f"*.{suffix}")
    os.truncate(file, kept)
    assert [hits(), hits()] == [0, 1]
