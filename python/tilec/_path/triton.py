"""`python -m tilec` puts this folder on the path of the processes that a program starts, so that they stand in too."""

import sys

from tilec import _triton

del sys.modules[__name__]
_triton.install()
