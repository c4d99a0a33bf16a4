"""Puts calls into the graphs of `torch.compile` and `torch.export`. It imports PyTorch.

A traced call becomes ``actkern::call`` (`public_op`), which is what an exported program stores
(`stored`). A compiler lowers that to a forward and a backward op (`lowered`), whose results have
been laid out in advance (`layouts`). Dynamo comes in through `tracing`.
"""

import torch

from ..arrays.tensors import check_version

check_version(torch)
