"""Where the example scripts are, and whether a script is one of them."""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
#: A wheel has them within the package, and a checkout beside it.
EXAMPLES = (
    _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "examples"
)


def script_name(settings_class: type) -> str:
    """Of the file that defines it: `FOLDER/FILE.py` for an example, and otherwise only its name."""
    module = sys.modules.get(settings_class.__module__)
    file = Path(getattr(module, "__file__", None) or "a notebook").resolve()
    return file.relative_to(EXAMPLES).as_posix() if file.is_relative_to(EXAMPLES) else file.name
