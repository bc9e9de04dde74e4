"""Every private PyTorch name, and every difference between its versions.

Importing any but `dynamo`, `import_hook`, `operations` and `support` imports torch.
The functions that read tensors run no user code and change no tensor.
"""
