"""Evaluate on several ranks. The table is that of quickstart.py, whatever their number.

torchrun --standalone --nproc-per-node 3 examples/distributed.py
"""

import os

import torch
import torch.distributed as dist
from quickstart import make_image
from torch.utils.data import DataLoader, DistributedSampler

from torchmap import MeanAveragePrecision

if __name__ == "__main__":
    use_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if use_gpus else "cpu")
    dist.init_process_group("nccl" if use_gpus else "gloo")

    # The sampler repeats images to fill the ranks evenly. Each target's `image_id` undoes that.
    dataset = [make_image(image_id) for image_id in range(101)]
    sampler = DistributedSampler(dataset, shuffle=False)
    metric = MeanAveragePrecision(nms_iou_threshold=0.5).to(device)
    for batch in DataLoader(dataset, 16, sampler=sampler, collate_fn=list):
        preds, target = zip(*batch)
        metric.update([{key: value.to(device) for key, value in p.items()} for p in preds], target)

    result = metric.evaluate()  # on every rank
    if dist.get_rank() == 0:
        print(result)
    dist.destroy_process_group()
