"""The rules that keep secrets out of quoted source, messages and names."""
