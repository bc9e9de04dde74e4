"""Prints what a program can see of how it was started."""

import sys
import threading
import time


def late():
    time.sleep(0.05)
    print("a thread may outlive the script")


threading.Thread(target=late).start()
main = sys.modules["__main__"]
print(sys.argv, sys.path[0], __name__, __file__, __package__, vars(main) is globals())
print(sorted(globals()), "torch" in sys.modules, sys.stdin.read())
