"""Print the requirements in pyproject.toml of the named extra, or of the build and the package."""

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
if sys.argv[1:]:
    requirements = settings["project"]["optional-dependencies"][sys.argv[1]]
else:
    requirements = settings["build-system"]["requires"] + settings["project"]["dependencies"]
print("\n".join(requirements))
