"""One recording, inside the user's program. Only this package and the doctor import torch.

`recording` starts and stops it, and `attachment` is the part that needs torch.
"""
