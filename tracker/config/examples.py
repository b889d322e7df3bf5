"""Finds the example configs: a wheel has them inside the package, and a clone beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def example_files() -> list[Path]:
    folder = packaged if (packaged := _PACKAGE / "examples").is_dir() else _PACKAGE.parent / "examples"
    return sorted(path for path in folder.iterdir() if path.is_file())


def advice_if_example(path: Path) -> str:
    """What to add to the complaint about a missing file that the docs name; for any other path, nothing."""
    if path.parent.name == "examples" and not path.exists() and path.name in {each.name for each in example_files()}:
        folder = "" if path.parent == Path("examples") else f" {path.parent}"
        return f"; get it with `trackerd examples{folder}`"
    return ""
