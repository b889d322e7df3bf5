"""Keeps compiled code on disk: a folder for each version of the engine, which all its installs share."""

import fcntl
import hashlib
import logging
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching

log = logging.getLogger(__name__)

UNUSED_SECONDS = 30 * 86400
"""The folder of a version that has not been started for so long is deleted."""
_NAME_LENGTH = 16


class _Locator(caching.InTreeCacheLocator):
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        # numba's own locators name it after the source's whole path, so that each venv would compile anew.
        self._cache_path = f"{cache_folder()}/{Path(file).parent.name}"

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        # numba would write a trial file for each function, at each start.
        return cls(function, file)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class CodeCache(caching.FunctionCache):
    """Of one function. Needs a `cache_folder`."""

    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, and scipy.linalg with it. Finished code needs none of that.
        try:
            return self._load_overload(signature, context)
        except Exception:
            # A power cut can leave a file empty or cut short, and unpickling may then raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # numba would warn of code that points into this process, as at a large array.
        if result.library.has_dynamic_globals:
            return
        # A full disk, or a damaged index that cannot be replaced, costs only the time to compile again.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            (folder := Path(self.cache_path)).mkdir(exist_ok=True)
            # Two processes that saved at once could give one file's number to two signatures.
            with _locked(folder, fcntl.LOCK_EX):
                self._save_overload(signature, result)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # numba would add a pickle of the closure, which differs in each process if it reaches a kernel.
        return signature, codegen.magic_tuple()


class StampedCache(CodeCache):
    """Of code from outside the engine. Each `name` keeps one version, which serves only the same `stamp`.

    The function's own name must end in the stamp.
    """

    def __init__(self, function: Callable[..., Any], name: str, stamp: str) -> None:
        super().__init__(function)
        base = f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:_NAME_LENGTH]}.{sys.implementation.cache_tag}"
        self._stamp, self._cache_file = stamp, caching.IndexDataCacheFile(self.cache_path, base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Such code may allocate, or call any of numba's helpers.
        context.refresh()
        result = super().load_overload(signature, context)
        # The index may be this version's while the code is another's, which was saved at the same moment.
        return result if result and result.fndesc.qualname.endswith(self._stamp) else None


@cache
def cache_folder() -> Path | None:
    """Named after all of the engine's source, because numba watches only a function's own file."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    compiler = " ".join(module.__version__ for module in (llvmlite, numba, np)).encode()
    root = platformdirs.user_cache_path("trackerd")
    folder = root / hashlib.sha256(source + compiler).hexdigest()[:_NAME_LENGTH]
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        # Never closed: the lock tells other versions, for as long as this process lives, that the folder is in use.
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
        os.utime(folder)
        _delete_unused(root, before=folder.stat().st_mtime - UNUSED_SECONDS)
    if os.access(folder, os.W_OK):
        return folder
    log.warning("cannot write to %s, so every start compiles; set XDG_CACHE_HOME to a writable place", root)
    return None


def _delete_unused(root: Path, before: float) -> None:
    for folder in root.glob("[0-9a-f]" * _NAME_LENGTH):
        with suppress(OSError):
            if folder.stat().st_mtime < before:
                with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        # Closing alone would leave the lock with a child that was forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
