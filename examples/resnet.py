"""ResNet-50 as a model with five layers. It needs `pip install torch transformers`."""

from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import ResNetModel

import sweep

# A path among the parameters is keyed by its content, and travels to the workers.
WEIGHTS = snapshot_download("microsoft/resnet-50", allow_patterns=["config.json", "*.safetensors"])
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


def load(weights: Path = WEIGHTS):
    torch.set_num_threads(1)  # There is a worker for each core.
    return ResNetModel.from_pretrained(weights).eval()


@sweep.model(colour=True, batch=8, load=load)
def resnet(images, network, cells: int = 1, side_px: int = 224):
    pixels = [torch.from_numpy(image).permute(2, 0, 1)[None] / 255 for image in images]
    resize = torch.nn.functional.interpolate
    batch = torch.cat([resize(each, side_px, mode="bilinear", antialias=True) for each in pixels])
    with torch.inference_mode():
        maps = network((batch - MEAN) / DEVIATION, output_hidden_states=True).hidden_states
    pooled = [torch.nn.functional.adaptive_avg_pool2d(each, cells) for each in maps]
    return dict(zip(["stem", "stage1", "stage2", "stage3", "stage4"], pooled, strict=True))
