"""Every op but those of `linalg`. Each is also at the top level of the package."""

import typing as _typing

from tilewright import _table
from tilewright.ops._attention import *  # noqa: F403
from tilewright.ops._elementwise import *  # noqa: F403
from tilewright.ops._formats import *  # noqa: F403
from tilewright.ops._grouped import *  # noqa: F403
from tilewright.ops._products import *  # noqa: F403
from tilewright.ops._reductions import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a checker would take a computed list for an empty one
    __all__ = _table.publish(__name__)

    def __dir__() -> list[str]:
        return __all__
