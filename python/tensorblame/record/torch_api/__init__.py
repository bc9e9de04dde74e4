"""Every private PyTorch name, and every difference between its versions.

Importing these modules imports torch. Their readers run no user code and change no tensor.
"""
