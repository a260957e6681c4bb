"""Check the shapes and types of what users pass, and flatten it, once."""

from torchmap.inputs.batch import Ids, join_batches, read_batch
from torchmap.inputs.fields import Images

__all__ = ["Ids", "Images", "join_batches", "read_batch"]
