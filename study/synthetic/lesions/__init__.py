"""Synthetic disease images: lesions painted or pasted on rendered or real fish."""
