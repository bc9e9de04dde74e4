"""Callbacks for training frameworks. Only the module that is named after one imports it."""
