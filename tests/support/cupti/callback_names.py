"""callback_names.py LIBRARY ID...: prints the names that a real CUPTI gives those ids."""

import ctypes
import json
import resource
import sys

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cupti = ctypes.CDLL(sys.argv[1])
cupti.cuptiGetVersion(ctypes.byref(ctypes.c_uint32()))
print("CUPTI answers", flush=True)
names = {}
for id_ in map(int, sys.argv[2:]):
    name = ctypes.c_char_p()
    if cupti.cuptiGetCallbackName(1, id_, ctypes.byref(name)) == 0:
        names[name.value.decode()] = id_
print(json.dumps(names))
