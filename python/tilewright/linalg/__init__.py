"""Batched factorisations and solvers, as `torch.linalg` and LAPACK have them."""

import typing as _typing

from tilewright import _table
from tilewright._core import LinAlgError as LinAlgError
from tilewright.linalg._cholesky import *  # noqa: F403
from tilewright.linalg._functions import *  # noqa: F403
from tilewright.linalg._lu import *  # noqa: F403
from tilewright.linalg._qr import *  # noqa: F403
from tilewright.linalg._solvers import *  # noqa: F403
from tilewright.linalg._spectral import *  # noqa: F403

LinAlgError.__module__ = __name__  # the name that pickles keep

if not _typing.TYPE_CHECKING:  # a checker would take a computed list for an empty one
    __all__ = sorted(["LinAlgError", *_table.publish(__name__)])

    def __dir__() -> list[str]:
        return __all__
