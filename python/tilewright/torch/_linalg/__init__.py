"""The derivatives of `tw.linalg`. Where a convention is needed, it is PyTorch's."""

from tilewright.torch._linalg import cholesky, functions, lu, qr, solvers, spectral  # noqa: F401
