"""Reading and writing models and cases."""

from bnjax.formats.models import example, example_names, load
from bnjax.formats.objects import from_pgmpy, from_pyagrum

__all__ = ["example", "example_names", "from_pgmpy", "from_pyagrum", "load"]
