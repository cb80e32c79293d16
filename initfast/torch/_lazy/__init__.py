"""Tensors that have a history in place of memory.

A deferred tensor is a plain `Tensor` over a storage with no memory, and carries dispatch keys that
bring every operation on it to `recorder`. The storage holds a `logs.Log`, whose `history` says what
the memory would contain. `replay` turns any view of that into values.
"""
