"""Reads a digit through the shared library, whose path is the argument. It exits with 0 if that is a 7."""

import ctypes
import sys

PICTURE = [0x3E, 0x06, 0x06, 0x3E, 0x0C, 0x18, 0x18, 0x30]

library = ctypes.CDLL(sys.argv[1])
library.digits_new.restype = ctypes.c_void_p
model = ctypes.c_void_p(library.digits_new())

levels = [127 if row << column & 0x80 else -128 for row in PICTURE for column in range(8)]
pixels = (ctypes.c_int8 * 64)(*levels)
scores = (ctypes.c_int8 * 10)()
status = library.digits_run(model, pixels, scores)
library.digits_free(model)
sys.exit(status or max(range(10), key=scores.__getitem__) != 7)
