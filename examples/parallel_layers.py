"""A tensor-parallel MLP, an expert-parallel MoE and a QR sharded over its batch.

    torchrun --standalone --nproc-per-node 2 examples/parallel_layers.py

Each process takes a GPU if there are enough, and otherwise all use the CPU.
"""

import copy
import os

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor

import tilewright as tw
from tilewright.torch import GatedMLP, MoE, expert_parallel, tensor_parallel

if "RANK" not in os.environ:
    raise SystemExit(f"start this with: torchrun --standalone --nproc-per-node 2 {__file__}")

enough_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = "cuda" if enough_gpus and tw.is_cuda_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if device == "cuda" else "gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
mesh = dist.init_device_mesh(device, (ranks,))
torch.manual_seed(0)  # every rank starts from the same weights


def compare(what, split, whole):
    error = ((split - whole).norm() / whole.norm()).item()
    if rank == 0:
        print(f"{what}, on {ranks} x {device}: {error:.1e} from one process")
    if not error < 1e-5:
        raise SystemExit(1)


# Every rank has all the tokens, and a slice of each weight.
mlp = GatedMLP(256, 704, device=device)
split_mlp = tensor_parallel(copy.deepcopy(mlp), mesh)
x = torch.randn(64, 256, device=device)
for model in (mlp, split_mlp):
    model(x).square().mean().backward()
compare("MLP gradient", split_mlp.up_proj.weight.grad.full_tensor(), mlp.up_proj.weight.grad)

# Every rank has its own tokens, and some of the experts.
moe = MoE(256, 128, experts=4 * ranks, top_k=2, device=device)
split_moe = expert_parallel(copy.deepcopy(moe))
tokens = torch.randn(ranks, 64, 256, device=device)[rank]
with torch.no_grad():
    compare("MoE output", split_moe(tokens), moe(tokens))

# Every rank factors its own matrices, with no communication.
a = torch.randn(8 * ranks, 96, 32, device=device)
q, r = tw.linalg.qr(distribute_tensor(a, mesh, [Shard(0)]))
compare("R of a QR", r.full_tensor(), tw.linalg.qr(a).R)

dist.barrier()  # or a thread of gloo may free its last tensors while Python exits, and abort
dist.destroy_process_group()
